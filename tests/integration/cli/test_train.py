import os
import shutil
from pathlib import Path

import pytest
from support.command_line import CLASS_NAMES, FAST_RECIPE

from dtex.cli import main
from dtex.model.reader import Model
from dtex.tasks.training import assembly, train


def test_train_reports_and_skips_unreadable_images(capsys):
    Path(f"train/{CLASS_NAMES[0]}/empty.png").touch()
    assert main(["train", "train", "model", *FAST_RECIPE]) == 3
    assert "empty.png" in capsys.readouterr().err
    assert Model.open("model").manifest.classes == dict.fromkeys(CLASS_NAMES[:3], 5)


@pytest.mark.parametrize(("module", "stage_name"), [(train, "fit_views"), (assembly, "write_shards")])
def test_image_deleted_during_training_aborts_and_keeps_old_model(module, stage_name, monkeypatch, capsys):
    run_stage = getattr(module, stage_name)

    def delete_image_and_run_stage(*arguments, **options):
        os.remove(f"train/{CLASS_NAMES[0]}/0.png")
        shutil.rmtree("cache", ignore_errors=True)
        return run_stage(*arguments, **options)

    old_model = Model.open("model")
    monkeypatch.setattr(module, stage_name, delete_image_and_run_stage)
    assert main(["train", "train", "model", *FAST_RECIPE, "--store", "cache"]) == 2
    assert "0.png' became unreadable" in capsys.readouterr().err
    assert Model.open("model") == old_model
