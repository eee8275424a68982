import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamclf import UsageError
from streamclf.features.labels.classes import Classes
from streamclf.sources.class_tables import read_costs, read_embedding

CLASSES = Classes.of(pa.array(["café", "on time"]))
COSTS = [[0, 1.5], [-1250.25, 0]]
VECTORS = [[0.5, 1], [-2.25, 3]]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        ",café,on time\ncafé,0,1.5\non time,-1250.25,0\n",
        "\ufeffwahr;café;on time\r\ncafé;0;1,5\r\non time;-1.250,25;0\r\n;;\r\n",
        "sep=;\nx;café;on time\ncafé;0;1,50 €\non time;−1\u202f250,25 €;0",
        "x;café;on time\rcafé;0;1,5\ron time;-1250,25;0",
        "x,café,on time\ncafé,0,1.5\non time,−1250.25,0",
        'Costs 2024\n,,\n,Predicted,\n,café,on time\ncafé,-,$1.50\non time,"($1,250.25)",-\nDraft',
        "true \\ predicted , ON TIME , Café\n On Time , 0 , -1250.25\n CAFÉ , 1.5 , 0\n",
        "\tcafé\ton time\ncafé\t\t1.5\non time\t-1.25025E3\t\n",
        '"café" "on time"\n"café" 0 1.5\n"on time" -1250.25 0\n',
        "| |café|on time|\n|-|-|-|\n|café|0|1.5|\n|on time|-1250.25|0|\n",
        ",,café,on time\nActual,café,0,1.5\n,on time,-1250.25,0\n",
        ",true,café,on time\n0,café,0,1.5\n1,on time,-1250.25,0\n",
        "on time,café,true\n1.5,0,café\n0,-1250.25,on time\n",
        "x,café,on time,note\ncafé,0,1.5,agreed\non time,-1250.25,0,\n",
    ],
)
def test_a_cost_table_reads_the_same_however_it_was_saved(saved, text):
    assert read_costs(saved(text), CLASSES).tolist() == COSTS


@pytest.mark.parametrize(
    ("classes", "text"),
    [
        ([0, 1], ",0,1\n0,0,1\n1,5,0"),
        ([0, 1], "Costs\nx;1;0\n1;0;5\n0;1;0"),
        ([0, 1], "0,1\n0,0,1\n1,5,0"),
        ([0, 1], ",0.0,1.0\n0.0,0,1.000\n1.0,5,0"),
        ([False, True], "true,FALSE,TRUE\nFALSE,0,1,why\nTRUE,5,0"),
    ],
)
def test_classes_may_look_like_numbers_or_headings(saved, classes, text):
    assert read_costs(saved(text), Classes.of(pa.array(classes))).tolist() == [[0, 1], [5, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",a,b\na,0,1\nc,5,0", "line 3, names 'c', which is not a class"),
        (",a,c\na,0,1\nb,5,0", "line 1, names 'c', which is not a class"),
        (",a,b,c\na,0,1,1\nb,5,0,1", "names 'c'"),
        (",x,y\nx,0,1\ny,5,0", "line 1, names 'x'"),
        (",a,b\na,0,1", "no row for class 'b'"),
        (",a\na,0\nb,5", "no column for class 'b'"),
        (",a,b\na,0,1\nb,5,0\nA,0,2", "line 4: class 'A' has a second row"),
        (",a,b,a\na,0,1,0\nb,5,0,1", "second column"),
        (",a,b\na,0,\nb,5,0", "line 2: a number is missing"),
        (",a,b\na,0,NaN\nb,5,0", "'NaN' is not a finite number"),
        (",a,b\na,0,1,5\nb,5,0", "decimal commas"),
        (";a;b\na;0;1.000\nb;5;0", "'1.000' may be 1 or 1000"),
        (',a,b\na,0,"1,500"\nb,5,0', "'1,500' may be 1500 or 1.5"),
        (";a;b\na;0;1.5\nb;2,5;0", "differ in decimal mark"),
        ("predicted\\true,a,b\na,0,1\nb,5,0", "predictions down the side"),
        ("Predicted / actual,a,b\na,0,1\nb,5,0", "predictions down the side"),
        (",Actual class,\npredicted,a,b\na,0,1\nb,5,0", "predictions down the side"),
        (",,a,b\nPredicted,a,0,1\n,b,5,0", "predictions down the side"),
        ("actual,a,b\npredicted,,\na,0,1\nb,5,0", "predictions down the side"),
        ("0,1\n5,0", "no line that names the classes"),
        ("", "no line that names the classes"),
        (b"PK\x03\x04\xa4abcd", "Save it as CSV"),
        (",a,b\na,0,1 €\nb,5,0".encode("cp1252"), "Save it as CSV, in UTF-8"),
    ],
)
def test_a_faulty_cost_table_is_named(saved, text, message):
    with pytest.raises(UsageError, match=message) as caught:
        read_costs(saved(text), Classes.of(pa.array(["a", "b"])))
    assert "table.csv" in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "actual/predicted,a,b\na,0,1\nb,5,0",
        "predicted,a,b\nactual,,\na,0,1\nb,5,0",
        ",,Predicted\n,,a,b\nActual,a,0,1\n,b,5,0",
        "Costs by true class\nx a b\na 0 1\nb 5 0\npredicted along the top",
    ],
)
def test_headings_that_lie_the_right_way_are_passed_over(saved, text):
    assert read_costs(saved(text), Classes.of(pa.array(["a", "b"]))).tolist() == [[0, 1], [5, 0]]


def test_numbers_with_no_header_are_not_taken_for_numbered_classes(saved):
    for text in ("0,1\n1,0", "0,1\n5,0", "0,0,1\n1,5,0"):
        with pytest.raises(UsageError):
            read_costs(saved(text), Classes.of(pa.array([0, 1])))


def test_costs_in_python_bind_by_name_where_they_have_names():
    frame = pd.DataFrame(COSTS, CLASSES.texts, CLASSES.texts).iloc[::-1, ::-1]
    nested = {"on time": {"café": -1250.25}, "café": {"on time": 1.5, "café": 0}}
    for source in (frame, nested, COSTS, np.array(COSTS)):
        assert read_costs(source, CLASSES).tolist() == COSTS


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"café": {"on time": 1}}, "lacks class 'on time'"),
        ({"café": {}, "on time": {"café": 1}}, "lacks class 'on time'"),
        ({"café": 1, "on time": 2}, "true: "),
        ([[0, 1, 2]], "shape"),
        ([[0, np.inf], [1, 0]], "predicting 'on time' for 'café' is inf"),
        ([["a", "b"], [1, 0]], "numbers"),
        ("no-such-file.csv", "no-such-file.csv"),
    ],
)
def test_faulty_costs_in_python_are_named(source, message):
    with pytest.raises(UsageError, match=message):
        read_costs(source, CLASSES)


@pytest.mark.parametrize(
    "text",
    [
        "café,0.5,1\non time,-2.25,3",
        "\ufeffEmbedding, 2nd try\r\n\r\nclass;x;y\r\n ON TIME ; -2,25 ; 3\r\nCafé;0,5;1\r\n",
        ",0,1\ncafé,0.5,1\non time,-2.25,3",
        ",class,x,y\n0,café,0.5,1\n1,on time,-2.25,3",
        "id,class,x,y\n17,café,0.5,1\n23,on time,-2.25,3",
        "Class,Class ID,x,y,note\ncafé,17,0.5,1,\non time,23,-2.25,3,",
        "id,label,0,1\nA1,café,0.5,1\nA2,on time,-2.25,3",
        "class;x;y\ncafé;0,5;1\non time;-2,25;3",
        "x,y,class\n0.5,1,café\n-2.25,3,on time",
        ",café,0.5,1,checked\n,on time,-2.25,3,\n",
        'café  0.5 1\n"on time" -2.25   3\n',
    ],
)
def test_an_embedding_table_reads_the_same_however_it_was_saved(saved, text):
    assert CLASSES.arrange(read_embedding(saved(text)), "table").tolist() == VECTORS


def test_ids_are_not_taken_for_numbered_classes(saved):
    for heading in ("id", ""):
        table = saved(f"{heading},class,x\n0,1,5\n1,0,7")
        assert read_embedding(table) == {"1": [5], "0": [7]}


def test_a_class_may_be_named_like_a_column_of_ids(saved):
    assert read_embedding(saved("no,0,1\nyes,1,0")) == {"no": [0, 1], "yes": [1, 0]}


def test_one_decimal_comma_a_line_is_not_a_separator(saved):
    assert read_embedding(saved("a;0,5\nb;1,5")) == {"a": [0.5], "b": [1.5]}
    assert read_embedding(saved("class,x,note\n0,5,low\n1,7,high")) == {"0": [5], "1": [7]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,1,2\nb,3", "line 2: a number is missing"),
        ("a,1,nan\nb,2,inf", "line 1: 'nan' is not a finite number"),
        ("a,nan\nb,-inf", "line 1: 'nan' is not a finite number"),
        ("a,NaN,NaN\nb,1,2", "line 1: 'NaN' is not a finite number"),
        ("0,nan,1\n1,nan,2", "'nan' is not a finite number"),
        ("class,x,y\na,1,NA\nb,2,#N/A", "'NA' is not a finite number"),
        ("class,x,y\na,1,\nb,2,", "line 2: a number is missing"),
        ("17,a,0.5,1\n23,b,2,3", "column 1, before the class, may hold ids"),
        ("a,1,2\na,3,4", "second row"),
        ("a,1,50%\nb,3,20%", "'50%' is not a finite number"),
        ("class,x\na,0,5\nb,1,5", "decimal commas"),
        ("class,x", "no line with a class"),
    ],
)
def test_a_faulty_embedding_table_is_named(saved, text, message):
    with pytest.raises(UsageError, match=message):
        read_embedding(saved(text))
