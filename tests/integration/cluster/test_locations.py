import functools
import http.server
import shutil
import threading

from support.cluster import classify_images, open_runner


def test_relative_archive_on_workers_in_another_directory(cluster, images, baseline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.make_archive("images", "zip", images.test)
    with open_runner(cluster.address) as runner:
        assert classify_images(runner, baseline.model, "zip://::images.zip") == baseline.predictions


def test_http_list_with_query(cluster, images, baseline, tmp_path):
    (tmp_path / "images").symlink_to(images.test)
    rows = [path.relative_to(tmp_path) for path in sorted(tmp_path.glob("images/*/4.png"))]
    (tmp_path / "list.csv").write_text("".join(f"{row}\n" for row in rows))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, open_runner(cluster.address) as runner:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        predictions = classify_images(runner, baseline.model, f"http://127.0.0.1:{server.server_port}/list.csv?v=a/b")
        server.shutdown()
    assert predictions == baseline.predictions[:: len(baseline.predictions) // len(rows)]


def test_archive_in_object_storage(cluster, images, baseline, s3, tmp_path):
    s3.put_file(shutil.make_archive(tmp_path / "images", "zip", images.test), "textures/images.zip")
    with open_runner(cluster.address) as runner:
        assert classify_images(runner, baseline.model, "s3://textures/images.zip") == baseline.predictions
