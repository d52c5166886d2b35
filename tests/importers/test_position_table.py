import numpy as np
import pytest

from jchgen import UserError
from jchgen.importers.opening import read_positions

EXPECTED = [[1.5, -2, 3], [4, 5.25, 6]]


def read(tmp_path, text):
    path = tmp_path / "positions.csv"
    path.write_bytes(text.encode())
    return read_positions(path)


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n1.5,-2,3\n4,5.25,6\n",
        "1.5,-2,3\n4,5.25,6",
        "1.5 -2   3\n  4 5.25 6\n",
        "# x y z\n1.5e0 -2 3\n4 5.25 6\n",
        "\ufeffX (m);Y [m];z_m\r\n1,5;-2;3\r\n;;\r\n4;5,25;6\r\n",
        "1,5;-2;3\n4;5,25;6\n",
        'Drive test\n\nid\tz\ty\tx\tnote\na\t3\t-2\t1.5\t"by the gate, north"\nb\t6\t5.25\t4\t\n',
        ',x,y,z\n0,"1.5",-2,3\n1,4,5.25,6\n',
        "x,y,z\nm,m,m\n1.5,−2,3\n\n4,5.25,6,,\n",
        "Easting (km);pos_y_cm;Z/mm;x_error\n0,0015;-200;3000;1\n0,004;525;6000;1\n",
        'x,y,z,lat,lon\n"1,5",-2,3,48.1,11.5\n4,"5,25",6,48.1,11.5\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text), EXPECTED)


def test_map_coordinates_keep_their_millimetres(tmp_path):
    assert read(tmp_path, "x,y\n691234.567,5334567.891\n").tolist() == [[691234.567, 5334567.891]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no columns headed x and y"),
        ("x,y\n", "no positions"),
        ("lat,lon\n48.1,11.5\n", "latitude and longitude.*metres"),
        ("x (deg),y (deg)\n1,2\n", "metres"),
        ("X,Y\n11.571,48.137\n11.572,48.139\n11.575,48.138\n", "latitude and longitude"),
        ("x;y\n1,5;1.234\n", "line 2: the mark in '1.234'"),
        ("x,y,x\n1,2,3\n", "several columns"),
        ("x,y\n1,2\n3,nan\n", "line 3: 'nan'"),
        ("x,y,z\n1,2,3\n4,5\n", "line 3"),
        ("x,y\n1,5,2,5\n", "line 2: 4 values"),
        ('x,y\n"1,030",2\n', "decimals or thousands"),
        ("id,x,y\na,1,2\nb,3,4\nTotal,4,6\n", "line 4: 'Total'"),
        ("1,2,3,4\n", "2 or 3 numbers"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)
