import json

import numpy as np
from matplotlib.figure import Figure

from isovist_wm_ros.visualization.report import Heading, ReportImage, Table, write_json, write_page

MARKUP = '<script>"[/bold]</script>'


def test_report_escapes_text_and_embeds_images(tmp_path, capsys):
    table = Table(MARKUP, [MARKUP, "b"], [[MARKUP, 0.12345], [None, np.float32("nan")]])
    blocks = [MARKUP, Heading(MARKUP), table, ReportImage.from_figure(Figure(), MARKUP)]
    write_page(tmp_path / "page.html", MARKUP, blocks)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script>" not in page and '"[/bold]' not in page
    assert "<td>0.123</td>" in page and "data:image/png;base64,iVBOR" in page
    table.print()
    assert MARKUP in capsys.readouterr().out


def test_json_replaces_nan_and_infinity_with_null(tmp_path):
    write_json(tmp_path / "a.json", {"a": np.array([1.5, np.nan]), "b": np.int64(2), "c": np.inf})
    assert json.loads((tmp_path / "a.json").read_text()) == {"a": [1.5, None], "b": 2, "c": None}
