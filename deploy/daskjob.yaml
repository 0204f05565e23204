# One job on a dedicated cluster, for the Dask operator. Set the image, the claimName and the dtex commands.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dtex
spec:
  job:
    spec:
      restartPolicy: Never
      containers:
        - name: job
          image: &image registry.example/dtex-textures:0.2.0.dev0 # built from deploy/Dockerfile
          # The operator sets DASK_SCHEDULER_ADDRESS, but may start this pod before the scheduler's.
          args:
            - sh
            - -ec
            - |
              python -c "import distributed; distributed.Client(timeout=600).close()"
              dtex train /data/train /data/model || [ $? = 3 ]
              dtex classify /data/model /data/test -o /data/labels.csv || [ $? = 3 ]
          env:
            - { name: DTEX_STORE, value: /data/.dtex-store }
          resources: &resources
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          volumeMounts: &mounts
            - { name: data, mountPath: /data }
      volumes: &volumes
        - name: data
          persistentVolumeClaim: { claimName: textures } # ReadWriteMany, and writable by user 1000
  cluster:
    spec:
      worker:
        replicas: 8
        spec:
          containers:
            - name: worker
              image: *image
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 2GB, --dashboard-address, "127.0.0.1:0"]
              resources: *resources
              volumeMounts: *mounts
          volumes: *volumes
      scheduler:
        spec:
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --dashboard-address, "0.0.0.0:8787"]
              resources: *resources
              ports:
                - { name: tcp-comm, containerPort: 8786, protocol: TCP }
                - { name: http-dashboard, containerPort: 8787, protocol: TCP }
              readinessProbe:
                httpGet: { port: http-dashboard, path: /health }
        service:
          type: ClusterIP # any client of tcp-comm can run arbitrary code
          selector:
            dask.org/cluster-name: dtex
            dask.org/component: scheduler
          ports:
            - { name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm }
            - { name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard }
