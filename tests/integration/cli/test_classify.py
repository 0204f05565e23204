import csv
import io
import json
from pathlib import Path

import cv2
import numpy as np
from support.command_line import CLASS_NAMES, FAST_RECIPE, read_table

from dtex.cli import main
from dtex.datasets.synthetic import generate_texture
from dtex.model.reader import Model


def test_classify_keeps_input_order_and_reports_unreadable_images(capsys):
    Path("truncated.png").write_bytes(Path(f"test/{CLASS_NAMES[0]}/5.png").read_bytes()[:200])
    cv2.imwrite("tiny.png", np.zeros((4, 4), np.uint8))
    paths = [
        f"test/{CLASS_NAMES[2]}/5.png",
        "truncated.png",
        f"test/{CLASS_NAMES[0]}/6.png",
        "tiny.png",
        "missing.png",
        f"test/{CLASS_NAMES[2]}/5.png",
    ]
    Path("list.csv").write_text("\n".join(["path", *paths]))
    assert main(["classify", "model", "list.csv"]) == 3
    output = capsys.readouterr()
    assert output.out.startswith("path,label,confidence,status,")
    rows = list(csv.DictReader(io.StringIO(output.out)))
    assert [row["path"] for row in rows] == paths
    assert [row["label"] for row in rows] == [CLASS_NAMES[2], "", CLASS_NAMES[0], "", "", CLASS_NAMES[2]]
    assert [row["status"] == "unreadable" for row in rows] == [False, True, False, True, True, False]
    assert "too small" in rows[3]["reason"]
    assert "truncated.png" in output.err


def test_tile_rows_have_boxes():
    image = np.hstack([generate_texture(class_index, 9, height=64, width=64) for class_index in (1, 0)])
    cv2.imwrite("wide.png", image[..., ::-1])
    assert main(["classify", "model", "wide.png", "--tiles", "64px", "-o", "out.csv"]) == 0
    assert [(row["label"], row["x"], row["width"]) for row in read_table("out.csv")] == [
        (CLASS_NAMES[1], "0", "64"),
        (CLASS_NAMES[0], "64", "64"),
    ]


def test_special_characters_in_labels_are_escaped_and_round_trip(capsys):
    labels = ["=1+1", "<b>\x1b[31m../x", "007"]
    rows = [
        (f"train/{class_name}/{index}.png", label)
        for class_name, label in zip(CLASS_NAMES[:3], labels, strict=True)
        for index in range(5)
    ]
    with open("list.csv", "w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *rows])
    assert main(["train", "list.csv", "special", *FAST_RECIPE]) == 0
    assert main(["info", "special"]) == 0
    assert "<b>\\x1b[31m../x" in capsys.readouterr().out
    for output in "out.csv", "out.jsonl":
        assert main(["classify", "special", "list.csv", "-o", output]) == 0
    assert [json.loads(line)["label"] for line in Path("out.jsonl").read_text().splitlines()][::5] == labels
    assert read_table("out.csv")[0]["label"] == "'=1+1"
    assert main(["train", "out.csv", "retrained", *FAST_RECIPE]) == 0
    assert Model.open("retrained").classes == sorted(labels)
