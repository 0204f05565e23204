from pathlib import Path

from support.command_line import FAST_RECIPE, read_table

from dtex.cli import main


def test_demo_prints_accuracy_of_saved_labels(capsys):
    assert main(["demo", "demo", *FAST_RECIPE]) == 0
    correct_count = sum(row["label"] == Path(row["path"]).parent.name for row in read_table("demo/labels.csv"))
    assert correct_count >= 190
    assert f"({correct_count} of 200 " in capsys.readouterr().out
