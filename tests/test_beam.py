"""It needs the `beam` extra."""

import pytest
import tensorflow_datasets as tfds

from datasets_tfds import CocoMm, builder

beam = pytest.importorskip("apache_beam")


def test_a_beam_build_equals_a_plain_one(coco_root, translator, tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "RECORDS_PER_SHARD", 5)
    options = beam.options.pipeline_options.PipelineOptions([], runner="FnApiRunner")
    contents, reports = [], []
    for name, config in (("plain", {}), ("beam", {"beam_options": options})):
        data = CocoMm(
            root=coco_root,
            translator=f"heat+{translator}",
            data_dir=tmp_path / name,
            progress=lambda done, total, name=name: reports.append(name),
        )
        data.download_and_prepare(download_config=tfds.download.DownloadConfig(**config))
        records = [record for split in data.splits for record in data.stored(split).records]
        frames = [(x.image, x.people.keypoints.tobytes()) for r in records for x in r.values()]
        contents.append((frames, dict(data.info.metadata)))
    assert contents[0] == contents[1]
    assert reports == ["plain"] * 17  # so the other build did go through Beam
