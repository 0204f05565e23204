#!/usr/bin/env bash
# Runs one dtex command on a dedicated cluster. From a shared directory, with dtex's environment active:
#     sbatch deploy/slurm.sh train IMAGES MODEL
# After a time limit, submit the same command again: it resumes from the finished batches.
#SBATCH --job-name=dtex
#SBATCH --ntasks=18
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=4:00:00
set -euo pipefail

if ((SLURM_NTASKS < 3)); then
    echo "--ntasks must be at least 3, for the scheduler, the client and a worker; got --ntasks=$SLURM_NTASKS." >&2
    exit 2
fi
export DTEX_STORE=${DTEX_STORE:-$PWD/.dtex-store}

job_directory=$(mktemp -d "$PWD/.dtex-job-XXXXXX")
trap 'rm -rf "$job_directory"' EXIT

# Other users can reach the scheduler's port, so it accepts only this job's certificate.
openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=dtex \
    -keyout "$job_directory/key.pem" -out "$job_directory/certificate.pem" 2>/dev/null
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$job_directory/certificate.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$job_directory/certificate.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$job_directory/key.pem"
done

# Task 0 runs the scheduler, task 1 the client and each other task a worker, until the client writes its exit status.
# shellcheck disable=SC2329 # srun invokes it
run_task() {
    local job_directory=$1
    shift
    local scheduler_file=$job_directory/scheduler.json
    local status_file=$job_directory/status
    local server_options=(--scheduler-file "$scheduler_file" --host "$SLURMD_NODENAME" --protocol tls
        --dashboard-address 127.0.0.1:0)

    if ((SLURM_PROCID == 1)); then
        until grep -qs '^}' "$scheduler_file"; do sleep 0.5; done
        dtex "$@" --scheduler "$scheduler_file"
        echo $? >"$status_file"
        return
    elif ((SLURM_PROCID == 0)); then
        dask scheduler --port 0 "${server_options[@]}" &
    else
        dask worker --nthreads 1 --memory-limit "${SLURM_MEM_PER_CPU:-2048}MiB" --death-timeout 300 \
            "${server_options[@]}" &
    fi
    until [[ -s $status_file ]]; do
        if ((SLURM_PROCID == 0)) && ! kill -0 $! 2>/dev/null; then
            echo "The scheduler has exited; see its log above." >&2
            return 1
        fi
        sleep 0.5
    done
    jobs -pr | xargs -r kill
    wait
}

# This script runs on the first node, where the distribution of tasks leaves no free slot. So the scheduler and the
# client are tasks of the step too. The function is passed as text because only the first node has a copy of this file.
srun --ntasks="$SLURM_NTASKS" --export=ALL --kill-on-bad-exit=1 --wait=120 \
    bash -c "$(declare -f run_task); run_task \"\$@\"" dtex-task "$job_directory" "$@" ||
    [[ -s $job_directory/status ]]
exit "$(<"$job_directory/status")"
