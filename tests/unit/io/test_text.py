import pytest

from dtex.datasets.discovery import find_samples
from dtex.errors import InputError

DETECTED_LISTS = [
    *(("cp1252", labels) for labels in ("chêne", "Größe Eiche", "añil roble", "maçã ação", "blå rødgran", "5µm 45°")),
    *(("cp1250", labels) for labels in ("dąb świerk brzoza", "dřevo kůže látka", "tölgy fenyő bükk")),
    *((encoding, "дуб сосна ткань") for encoding in ("cp1251", "koi8-r", "cp866")),
    *(("cp1253", "δρυς πεύκο ύφασμα"), ("cp1254", "meşe çam kumaş")),
    *(("cp932", "すぎ ひのき"), ("gb18030", "木材 布料 金属"), ("big5", "木材 布料 金屬")),
]


def read_labels(directory, labels, file_encoding, **options):
    rows = "".join(f"images/{index}.png,{label}\n" for index, label in enumerate(labels))
    (directory / "list.csv").write_text(f"path,label\n{rows}", encoding=file_encoding)
    return [sample.label for sample in find_samples(str(directory / "list.csv"), labelled=True, **options)]


@pytest.mark.parametrize(("encoding", "labels"), DETECTED_LISTS)
def test_legacy_encoding_is_detected_and_named(tmp_path, caplog, encoding, labels):
    labels = labels.split() * 2
    assert read_labels(tmp_path, labels, encoding) == labels
    (record,) = caplog.records
    assert f"read as {encoding}" in record.message
    assert "--encoding" in record.message


@pytest.mark.parametrize(("encoding", "label"), [("cp1251", "\u0411"), ("cp949", "나무"), ("mac-roman", "chêne")])
def test_encoding_option_overrides_detection(tmp_path, caplog, encoding, label):
    assert read_labels(tmp_path, [label], encoding, encoding=encoding) == [label]
    assert not caplog.records


@pytest.mark.parametrize(
    ("file_encoding", "encoding"),
    [("utf-8", None), ("utf-8-sig", None), ("utf-16", None), ("utf-16-le", None), ("utf-8-sig", "utf-8")],
)
def test_unicode_logs_nothing(tmp_path, caplog, file_encoding, encoding):
    assert read_labels(tmp_path, ["дуб"], file_encoding, encoding=encoding) == ["дуб"]
    assert not caplog.records


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_text_after_long_ascii_prefix_is_decoded(tmp_path, encoding):
    labels = ["oak" * 100] * 1000 + ["Größe"]
    assert read_labels(tmp_path, labels, encoding) == labels


@pytest.mark.parametrize("label", ["<meta charset=cp1251>é", "# coding: cp1251 é", "~{<:Ky~}", "+AGE-"])
def test_utf8_is_not_overridden_by_content(tmp_path, label):
    assert read_labels(tmp_path, [label], "utf-8") == [label]


@pytest.mark.parametrize("encoding", ["utf-8", "klingon", "base64", ""])
def test_wrong_encoding_is_named(tmp_path, encoding):
    with pytest.raises(InputError, match=f"encoding '{encoding}'"):
        read_labels(tmp_path, ["дуб"], "cp1251", encoding=encoding)
