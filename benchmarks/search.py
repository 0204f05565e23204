"""Search one view's memory bank in MODEL for the features of IMAGES: exactly, by its index and by faiss.

Every search uses one thread.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import batched

import click
import faiss
import numpy as np
from speed import MIN_RECALL, compute_recall, measure_peak_flops
from timing import measure_cpu_time

from dtex.array_types import FloatArray, IntArray
from dtex.execution.batches import create_batches
from dtex.execution.process_settings import limit_library_threads
from dtex.model.memory_bank import fetch_vectors
from dtex.model.reader import Model
from dtex.neighbours.search import get_vector_indices
from dtex.pipeline.queries import Queries, build_query_block, extract_queries
from dtex.pipeline.scoring import score_block
from dtex.pipeline.search import _merge_shards, search_shard
from dtex.tasks.inputs import collect_samples

MAX_FAISS_TRAINING_VECTORS = 60_000


def search_model(model: Model, view_name: str, query_batches: list[Queries]) -> IntArray:
    """Return the keys of each query's neighbours, by the bodies of the pipeline's tasks and without its scheduler.

    As in the pipeline, a block has one batch for each shard.
    """
    shard_count = len(model.manifest.shards)
    blocks = [build_query_block(model, list(group)) for group in batched(query_batches, shard_count, strict=False)]
    keys = []
    for block in blocks:
        shard_neighbours = [search_shard(shard_index, block) for shard_index in range(shard_count)]
        keys.append(_merge_shards(shard_neighbours)[view_name])
    return np.concatenate(keys)


def generate_faiss_configurations(vector_count: int, dimension_count: int) -> Iterator[tuple[str, list[str]]]:
    """Yield the factory string of each faiss index, with its search parameters in order of increasing cost."""
    list_count = int(2 * vector_count**0.5)
    probe_settings = [f"nprobe={int(1.25**step) + step}" for step in range(30)]
    refined_settings = [f"{setting},k_factor_rf=6" for setting in probe_settings]
    yield f"IVF{list_count},Flat", probe_settings
    yield f"IVF{list_count},SQ8", probe_settings
    yield f"IVF{list_count},PQ{dimension_count // 2}x4fs,RFlat", refined_settings
    yield "HNSW32", [f"efSearch={int(16 * 1.25**step)}" for step in range(25)]


def report_faiss(memory_bank: FloatArray, queries: FloatArray, neighbour_count: int, exact_indices: IntArray) -> None:
    """Print the time of each faiss index, at the first of its search parameters that reaches `MIN_RECALL`."""
    # faiss's fastest kernels need a multiple of 8 dimensions, and zero padding changes no distance.
    padding = [(0, 0), (0, -memory_bank.shape[1] % 8)]
    memory_bank = np.pad(memory_bank, padding)
    queries = np.pad(queries, padding)
    training_stride = max(1, len(memory_bank) // MAX_FAISS_TRAINING_VECTORS)
    for factory_string, settings in generate_faiss_configurations(*memory_bank.shape):
        index = faiss.index_factory(memory_bank.shape[1], factory_string)
        index.train(memory_bank[::training_stride].copy())
        index.add(memory_bank)
        for setting in settings:
            faiss.ParameterSpace().set_index_parameters(index, setting)
            seconds, (_, indices) = measure_cpu_time(partial(index.search, queries, neighbour_count), 1)
            recall = compute_recall(indices, exact_indices)
            if recall >= MIN_RECALL:
                break
        microseconds = 1e6 * seconds / len(queries)
        print(f"faiss {factory_string} {setting}: {microseconds:.1f} µs, recall {recall:.3f}", flush=True)


@click.command(help=__doc__)
@click.argument("model_path", metavar="MODEL")
@click.argument("images")
@click.option("--view", "view_name", default="steered")
@click.option("--most", "max_image_count", default=1000, help="The maximum number of images to sample.")
@click.option("--faiss/--no-faiss", "include_faiss", default=True)
def main(model_path: str, images: str, view_name: str, max_image_count: int, include_faiss: bool) -> None:
    """Print the time for each query and the recall of every index, and the accuracy of dtex's."""
    faiss.omp_set_num_threads(1)
    model = Model.open(model_path)
    disabled_views = {name: {"weight": 0} for name in model.manifest.views if name != view_name}
    model = replace(
        model, manifest=model.manifest.replace_views(**disabled_views).model_copy(update={"ridge_classifier": None})
    )
    view = model.manifest.views[view_name]
    vector_count = model.manifest.count_vectors(view_name)

    samples = collect_samples(images, labelled=True).samples
    samples = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))[:max_image_count]]
    true_labels = [model.classes.index(sample.label) for sample in samples]
    query_batches = [extract_queries(model, None, None, batch) for batch in create_batches(samples)]
    query_batches = [batch._replace(features={view_name: batch.features[view_name]}) for batch in query_batches]
    block = build_query_block(model, query_batches)
    queries = block.requests[view_name].queries
    print(
        f"{vector_count:,} vectors of {view.dimensions} dimensions in {len(model.manifest.shards)} shards; "
        f"{len(queries):,} queries; K = {view.neighbours}"
    )

    neighbour_indices = {}
    for index_name in "exact", view.index:
        indexed_model = replace(model, manifest=model.manifest.replace_views(**{view_name: {"index": index_name}}))
        seconds, keys = measure_cpu_time(partial(search_model, indexed_model, view_name, query_batches), 2)
        neighbour_indices[index_name] = get_vector_indices(keys)
        recall = compute_recall(neighbour_indices[index_name], neighbour_indices["exact"])
        class_scores = score_block(block, {view_name: keys}).values[:, 0]
        accuracy = np.mean(class_scores.argmax(axis=1) == true_labels)
        speed = f"{1e6 * seconds / len(queries):.1f} µs"
        if index_name == "exact":
            flops = 2 * queries.size * vector_count / seconds
            speed += f", {flops / measure_peak_flops():.0%} of peak"
        print(f"dtex {index_name}: {speed}, recall {recall:.3f}, accuracy {accuracy:.2%}", flush=True)

    if include_faiss:
        memory_bank, _ = fetch_vectors(model, view_name, np.arange(vector_count))
        report_faiss(memory_bank, queries, view.neighbours, neighbour_indices["exact"])


if __name__ == "__main__":
    with limit_library_threads():
        main()
