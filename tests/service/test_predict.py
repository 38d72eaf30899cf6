import json

import av
import numpy as np
import pytest

from model.data.dataset import load_dataset
from tests.support.servers import run_detr
from tests.support.shapes import scene, write


@pytest.fixture
def predict(trained_export):
    def run(*arguments, status=0):
        done = run_detr("predict", "--model", trained_export, *arguments, status=status)
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    return run


@pytest.fixture
def photos(tmp_path):
    names = ["a/x.jpg", "a/x.png", "b/x.png", "b/ü.png"]
    return [write(tmp_path / "in" / name, scene(seed)[0]) for seed, name in enumerate(names)]


def left_to_right(line):
    return [
        found["label"]
        for found in sorted(line["detections"], key=lambda found: found["box"]["xmin"])
    ]


def test_lines_come_in_order_and_bad_files_do_not_stop_the_rest(predict, photos, tmp_path):
    bad = [
        write(tmp_path / "in/a/junk.jpg", "junk"),
        write(tmp_path / "in/junk.mp4", "junk"),
        tmp_path / "gone.png",
    ]
    lines, errors = predict(
        tmp_path / "in", bad[-1], photos[0], "--output", tmp_path / "out", status=1
    )
    assert [line["source"] for line in lines] == [str(path) for path in (*photos, photos[0])]
    assert [left_to_right(line) for line in lines[:4]] == [
        [name for name, _ in scene(seed)[1]] for seed in range(4)
    ]
    assert all(str(path) in errors for path in bad)
    assert len(list((tmp_path / "out").glob("*.jpg"))) == 5


@pytest.mark.parametrize("label_format", ["coco", "yolo"])
def test_written_labels_read_back(predict, photos, tmp_path, label_format):
    lines, _ = predict(*photos, "--output", tmp_path / "out", "--format", label_format)
    data = load_dataset(tmp_path / "out")
    assert data.problems == []
    by_content = {sample.path.read_bytes(): sample for sample in data.samples}
    for photo, line in zip(photos, lines, strict=True):
        sample = by_content[photo.read_bytes()]
        assert [data.labels[label].name for label in sample.labels] == [
            found["label"] for found in line["detections"]
        ]
        np.testing.assert_allclose(
            sample.boxes_xyxy * (sample.size_wh * 2),
            [list(found["box"].values()) for found in line["detections"]],
            atol=0.02,
        )


def test_inputs_are_never_overwritten(predict, photos):
    assert "not empty" in predict(photos[0], "--output", photos[0].parent, status=1)[1]


def test_a_phone_video_comes_out_upright(predict, tmp_path):
    with av.open(tmp_path / "phone.mp4", "w") as container:
        container.metadata["title"] = "cafe"
        stream = container.add_stream("h264", 10, {"crf": "5"})
        stream.cctx.width, stream.cctx.height = 96, 128
        stream.set_display_rotation(-90)
        for seed in range(4):
            container.mux(
                stream.encode(av.VideoFrame.from_image(scene(seed)[0].rotate(90, expand=True)))
            )
        container.mux(stream.encode())
    # Cameras write tags in other encodings than UTF-8.
    before, after = (tmp_path / "phone.mp4").read_bytes().split(b"cafe")
    (tmp_path / "phone.mp4").write_bytes(before + "café".encode("latin-1") + after)
    lines, _ = predict(tmp_path / "phone.mp4", "--output", tmp_path / "out")
    assert [(line["frame"], line["time"], line["width"]) for line in lines] == [
        (n, n / 10, 128) for n in range(4)
    ]
    assert [left_to_right(line) for line in lines] == [
        [name for name, _ in scene(seed)[1]] for seed in range(4)
    ]
    with av.open(tmp_path / "out/phone.mp4") as annotated:
        assert [(frame.time, frame.width, frame.height) for frame in annotated.decode(video=0)] == [
            (n / 10, 128, 96) for n in range(4)
        ]


def test_labels_and_tile_options(predict, photos):
    (line,), _ = predict(photos[0], "--labels", "red", "--tile", 100)
    assert left_to_right(line) == ["red"]
