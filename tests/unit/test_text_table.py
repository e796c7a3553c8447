from plugins.plugin_utils.text_table import render


def test_text_goes_left_and_figures_right():
    assert render(["Table", "Hits", "Note"], [["items", "1,200", None], ["a", "-", "new"]]) == [
        "Table   Hits  Note",
        "-----  -----  ----",
        "items  1,200",
        "a          -  new",
    ]


def test_odd_names_keep_their_row_and_column():
    assert render(["Table", "N"], [["商品", 1], ["a\nb\x1b", 2]])[2:] == ["商品      1", r"a\nb\x1b  2"]


def test_no_rows():
    assert render(["Host"], []) == ["Host", "----"]
