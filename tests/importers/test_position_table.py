import numpy as np
import pytest

from jchgen import UserError
from jchgen.importers.opening import read_positions

EXPECTED = [[1.5, -2, 3], [4, 5.25, 6]]


def read(tmp_path, text, columns=None):
    path = tmp_path / "positions.csv"
    path.write_bytes(text.encode())
    return read_positions(path, columns)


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
        "0,1,2\n1.5,-2.0,3.0\n4.0,5.25,6.0\n",
        "0;1;2\n1,5;-2,0;3,0\n4,0;5,25;6,0\n",
        "# Second drive\n0,1,2\n1.5,-2.0,3.0\n4.0,5.25,6.0\n",
        "sep=,\n0,1,2\n1.5,-2.0,3.0\n4.0,5.25,6.0\n",
        ",0,1,2\n0,1.5,-2,3\n1,4,5.25,6\n",
        ",Unnamed: 0,0,1,2\n0,0,1.5,-2,3\n1,1,4,5.25,6\n",
        '"","V1","V2","V3"\n"1",1.5,-2,3\n"2",4,5.25,6\n',
        "Point,Northing,Easting,Elevation,Code\n1,-2,1.5,3,a\n2,5.25,4,6,b\n",
        "E,N,H\n1.5,-2,3\n4,5.25,6\n",
        "east_m,north_m,up_m\n1.5,-2,3\n4,5.25,6\n",
        "posX_m,posY_m,Antenna height (cm)\n1.5,-2,300\n4,5.25,600\n",
        "x,y,altitude,h_real,level (dBm)\n1.5,-2,3,0,0\n4,5.25,6,0,0\n",
        "x,y,z,azimuth,elevation\n1.5,-2,3,0,0\n4,5.25,6,0,0\n",
        "tx_x,tx_y,tx_z,rx_x,rx_y,rx_z,v_x,v_y\n0,0,9,1.5,-2,3,1,1\n0,0,9,4,5.25,6,1,1\n",
        "# x [m] y [m] z [cm]\n1.5 -2 300\n4 5.25 600\n# end\n",
        "# y x z\n-2,1.5,3\n5.25,4,6\n",
        "# y,x,z\n-2 1.5 3\n5.25 4 6\n",
        "% columns: y, x, z\n-2\t1.5\t3\n5.25\t4\t6\n",
        "# y in m x in m z in m\n-2 1.5 3\n5.25 4 6\n",
        "# Second drive\n#\n1.5 -2 3\n4 5.25 6\n",
        "Users by x and y\nx,y,z\n1.5,-2,3\n4,5.25,6\n",
        "#,x,y,z\n1,1.5,-2,3\n2,4,5.25,6\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text), EXPECTED)


def test_the_columns_taken_and_left_out_are_announced(tmp_path, capsys):
    read(tmp_path, "id,Easting (km),Northing (km),rsrp\n1,2,3,4\n")
    said = "took x from 'Easting (km)' in km, y from 'Northing (km)' in km. Left out 'id', 'rsrp'."
    assert said in capsys.readouterr().err


def test_named_columns_settle_what_is_unclear(tmp_path):
    table = "x,y,z,ue_x,ue_y,ue_z\n0,0,9,1.5,-2,3\n0,0,9,4,5.25,6\n"
    np.testing.assert_array_equal(read(tmp_path, table, "ue_x,ue_y,ue_z"), EXPECTED)
    assert read(tmp_path, "a (km);b (km)\n1;2\n", "b (km),a (km)").tolist() == [[2000, 1000]]
    with pytest.raises(UserError, match="not 2 or 3 of its headings"):
        read(tmp_path, table, "a,b")


@pytest.mark.parametrize(
    "rows",
    [[[0, 1, 2.0], [3, 4, 5]], [[3, 4], [0, 1], [0.5, 1.5]], [[0, 5, 2], [1, 5, 2], [2, 5, 2]]],
)
def test_users_that_resemble_a_header_or_an_index_are_kept(tmp_path, rows):
    assert read(tmp_path, "\n".join(",".join(map(str, row)) for row in rows)).tolist() == rows


def test_map_coordinates_keep_their_millimetres(tmp_path):
    assert read(tmp_path, "x,y\n691234.567,5334567.891\n").tolist() == [[691234.567, 5334567.891]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no columns headed x and y"),
        ("x,y\n", "no positions"),
        ("lat,lon\n48.1,11.5\n", "latitude and longitude.*a map"),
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
        ("1,2\nx,y\n3,4\n", "line 2: the header has rows of numbers above it"),
        ("NaN,1,2\n3,4,5\n", "line 1: 'NaN'"),
        ("0,1,2\n3,4,5\n", "header or a user"),
        ("0,7.5,2.5\n1,3.5,8.5\n2,4.5,6.5\n", "x or an index"),
        ("x,y,z,ue_x,ue_y,ue_z\n1,2,3,4,5,6\n", "at x,y,z or at ue_x,ue_y,ue_z"),
        ("x,y,easting,northing\n1,2,3,4\n", "at x,y or at easting,northing"),
        ("x,y,elevation,height\n1,2,3,4\n", "at x,y,elevation or at x,y,height"),
        ("x,y,azimuth,elevation\n1,2,3,4\n", "which column is the users' height"),
        ("x,y,floor\n1,2,3\n", "at x,y,floor or at x,y"),
        ("x,y,ground_height\n1,2,3\n", "at x,y,ground_height or at x,y"),
        ("x_yd,y_yd\n1,2\n", "'yd' is no known name or unit"),
        ("x,y,height (yd)\n1,2,3\n", "not in m"),
        ("x (ft),y (ft),z\n1,2,3\n", "only some"),
        ("# Positions in km\n1 2 3\n", "unit km"),
        ("# lat lon\n48.1 11.5\n", "latitude and longitude"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)
