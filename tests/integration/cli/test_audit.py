import os
import shutil
from pathlib import Path

import cv2
from support.command_line import CLASS_NAMES, FAST_RECIPE, read_table

from dtex.cli import main


def test_audit_ranks_wrong_label_first_and_finds_duplicates():
    os.rename(f"test/{CLASS_NAMES[0]}/5.png", f"train/{CLASS_NAMES[1]}/mislabelled.png")
    shutil.copy(f"train/{CLASS_NAMES[2]}/0.png", f"train/{CLASS_NAMES[2]}/copy.png")
    resized = cv2.resize(cv2.imread(f"train/{CLASS_NAMES[0]}/1.png"), (80, 80))
    cv2.imwrite(f"train/{CLASS_NAMES[0]}/resized.jpg", resized)
    assert main(["audit", "train", "-o", "audit.csv", *FAST_RECIPE]) == 0
    rows = read_table("audit.csv")
    assert Path(rows[0]["path"]).name == "mislabelled.png"
    assert rows[0]["suggested"] == CLASS_NAMES[0]
    assert float(rows[0]["doubt"]) > 0.5 > float(rows[1]["doubt"])
    duplicates = {Path(row["path"]).name: Path(row["duplicate_of"]).name for row in rows if row["duplicate_of"]}
    assert duplicates == {"0.png": "copy.png", "copy.png": "0.png", "1.png": "resized.jpg", "resized.jpg": "1.png"}
