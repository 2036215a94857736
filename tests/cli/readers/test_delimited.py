import csv
import io
from random import Random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sid_index.cli.readers import read_vectors

VECTORS = np.random.default_rng(0).normal(size=(6, 12)).astype(np.float32)
PAIR = [[0.5, -1.25], [2.5, 3.75]]
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "a.csv"

    def read(text, **options):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_vectors(path, **options)

    return read


def ids_of(found):
    return None if found.ids is None else found.ids.tolist()


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("0.5,-1.25\n2.5,3.75", None),
        ("0.5 -1.25\n  2.5   3.75 \n", None),
        ("# x,y\n5e-1,-1.25\n# later\n+2.5,3.75\n", None),
        ("0,1\n0.5,-1.25\n2.5,3.75\n", None),
        ("0.5,-1.25,\r2.5,3.75,\r", None),
        (",x,y\n,0.5,-1.25\n,2.5,3.75\n", None),
        ("x,y,label\n0.5,-1.25,1\n2.5,3.75,0\n", None),
        ("d10,d9\n-1.25,0.5\n3.75,2.5\n", None),
        ("My vectors\t\n\t\n0.5\t-1.25\n2.5\t3.75\n", None),
        ("My vectors, 2024\t\t\na\t0.5\t-1.25\nb\t2.5\t3.75\n", ["a", "b"]),
        ("My two vectors\n0.5 -1.25\n2.5 3.75\n", None),
        ("# by me\nid x y\n1 0.5 -1.25\n2 2.5 3.75\n", [1, 2]),
        ("0,1,phone\n0.5,-1.25,55 12\n2.5,3.75,55 98\n", ["55 12", "55 98"]),
        ("0,5 -1,25\n2,5 3,75\n", None),
        ("embedding\n0.5,-1.25\n2.5,3.75\n", None),
        ("7,0.5 -1.25\n9,2.5 3.75\n", [7, 9]),
        ("id,phone,d0,d1\n1,555 1234,0.5,-1.25\n2,555 9876,2.5,3.75\n", [1, 2]),
        ('2 2\nNew York 0.5 -1.25 \n"a" 2.5 3.75 \n', ["New York", '"a"']),
        ("2 2\n7 0.5 -1.25\n3 2.5 3.75\n", [7, 3]),
        ('<user> 0.5 -1.25\n" 2.5 3.75\n', ["<user>", '"']),
        ("the 0.5 -1.25\n. . . 2.5 3.75\n", ["the", ". . ."]),
        ('a 0.5 -1.25\n"b c" 2.5 3.75\n', ["a", "b c"]),
        ("a 0.5 -1.25\nb  2.5 3.75\n", ["a", "b"]),
        ("[0.5, -1.25]\n[2.5, 3.75]\n", None),
        ("\ufeffid,x,y\r\n1,0.5,\u22121.25\r\n\r\n,,\r\n2,2.5,3.75\r\n", [1, 2]),
        ("sep=;\nID;x;y\n007;0,5;-1,25\n8;2,5;3,75\n", ["007", "8"]),
        ('Report\nMade on,2024\n\nid,x,y\n1,"0,5","-1,25"\n2,"2,5","3,75"\n', [1, 2]),
        ('x, y, doc_id\n0.5, -1.25, a\n2.5, 3.75, "b, c"\n', ["a", "b, c"]),
        ("id,x,y\n1,0.5,-1.25\nid,x,y\n2,2.5,3.75\n", [1, 2]),
        (",0,1\n4,0.5,-1.25\n9,2.5,3.75\n", [4, 9]),
        (",Unnamed: 0,x,y\n0,4,0.5,-1.25\n1,9,2.5,3.75\n", [4, 9]),
        (",id,x,y\n0,4,0.5,-1.25\n1,9,2.5,3.75\n", [4, 9]),
        ('"V1" "V2"\n"a" 0.5 -1.25\n"b" 2.5 3.75\n', ["a", "b"]),
        ('key 0.5 -1.25\n" 2.5 3.75\n', ["key", '"']),
        ("#tag\t0.5\t-1.25\ntotal\t2.5\t3.75\n", ["#tag", "total"]),
        ('id,text,vec\n1,"a\n""b""","[ 0.5\n -1.25]"\n2,c,"{2.5,3.75}"\n', [1, 2]),
        ("1\t[np.float32(0.5), np.float32(-1.25)]\n2\t(2.5, 3.75)\n", [1, 2]),
        ("Room 1,0.5,-1.25\nRoom 2,2.5,3.75\n", ["Room 1", "Room 2"]),
        ("My table\n\nLee, 2020;0.5;-1.25\nWu, 2021;2.5;3.75\n", ["Lee, 2020", "Wu, 2021"]),
        ("name,x,y\nMilk 1.5,0.5,-1.25\nMilk 3.5,2.5,3.75\n", ["Milk 1.5", "Milk 3.5"]),
        ("0.5,-1.25,12 Oak\n2.5,3.75,14 Elm\n", ["12 Oak", "14 Elm"]),
        ("a 0.5,-1.25\nb 2.5,3.75\n", ["a", "b"]),
        ("a, 0.5 -1.25\nb, 2.5 3.75\n", ["a", "b"]),
        ("7\t 0.5 -1.25\n3\t 2.5 3.75\n", [7, 3]),
        ("7,tea,0.5,-1.25\n3,jam,2.5,3.75\n", [7, 3]),
        ("tea,0.5,-1.25\n2024 01 02,2.5,3.75\n", ["tea", "2024 01 02"]),
        ("text,id,0,1\na,1,0.5,-1.25\nb,2,2.5,3.75\n", [1, 2]),
        ("My table\n\nv\n[0.5, -1.25]\n[2.5, 3.75]\n", None),
        ('My table\n\nid v\n1 "[0.5, -1.25]"\n2 "[2.5, 3.75]"\n', [1, 2]),
        ("Export\nembedding\n[0.5, -1.25]\n[2.5, 3.75]\n", None),
    ],
)
def test_tables_as_people_save_them(read, text, ids):
    found = read(text)
    assert (found.vectors.tolist(), ids_of(found)) == (PAIR, ids)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("values", [VECTORS, (VECTORS * 50).astype(int)])
@pytest.mark.parametrize("dialect", [{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}])
def test_whatever_pandas_writes(read, index, header, values, dialect):
    found = read(pd.DataFrame(values).to_csv(index=index, header=header, **dialect))
    assert np.array_equal(found.vectors, values)
    assert ids_of(found) == (list(range(6)) if index else None)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1,0.5,-1.25\n9,2.5,3.75\n4,1.5,1\n", {"id_column": "0"}, "id_column='0'"),
        ("0,0.5,-1.25\n1,2.5,3.75\n", {"id_column": "0"}, "id_column='0'"),
        ("9046,0.5,-1.25\n5042,2.5,3.75\n", {"id_column": "0"}, "id_column='0'"),
        ("1,2\n0.5,-1.25\n2.5,3.75\n", {"header": True}, "Line 1 .* column numbers"),
        ("My vectors\n0.5 -1.25\n2.5 3.75\n", {"column": "*"}, "Either 'vectors' alone"),
        ("x,y,sku\n0.5,-1.25,7\n2.5,3.75,3\n1,1,4\n", {"id_column": "sku"}, "id_column='sku'"),
        ("e1,e2,age\n0.5,-1.25,3\n2.5,3.75,3\n", {"column": "e[0-9]*"}, r"column='e\[0-9\]\*'"),
        ("a_id,b_id,x,y\n1,2,0.5,-1.25\n3,4,2.5,3.75\n", {"id_column": "b_id"}, "could be the ids"),
        ("note,x,y\nab,0.5,-1.25\n,2.5,3.75\n", {"id_column": False}, "Line 3, .* the id is empty"),
        ("a\tb\n[1]\t[0.5,-1.25]\n[2]\t[2.5,3.75]\n", {"column": "b"}, "could be the vectors"),
        ("0,1\n0.5,-1.25\n2.5,3.75\n1,1\n", {"header": True}, "Line 1 .* column numbers"),
        ("x,y\n0.5,-1.25\n2.5,3.75".encode("utf-16"), {"encoding": "utf-16"}, "Line 1: .* 0xff"),
        ("a,0.5,-1.25\né,2.5,3.75".encode("cp1252"), {"encoding": "cp1252"}, "Line 2: .* 0xe9"),
    ],
)
def test_an_ambiguous_file_asks_for_the_option_that_settles_it(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert read(text, **options).vectors[:2].tolist() == PAIR


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1.5,2\n\n3,n/a\n4,5\n", "Line 4, column 'y': 'n/a'"),
        ("oops,0.5,1\n0.5,2,1\n0.5,4,1\n", "Line 1, column '0': 'oops'"),
        ("0.5,1\n0.5,2,1\n0.5,4,1\n", "Line 1 .* has 2 cells"),
        ("x,y\n1,2\n3,1e39\n", "Line 3, column 'y': '1e39'"),
        ("x,y\n1,nan\n", "Line 2, column 'y': 'nan'"),
        ("x,y\n1,5%\n2,6%\n", "Line 2, column 'y': '5%'"),
        ("0,1,2,3,4\n5.5,1,1,1,\n", "Line 2, column '4': ''"),
        ("e0,e1,e2\n1,a,2\n", "Line 2, column 'e1': 'a'"),
        ("x;y\n1,234;5\n", "The comma in '1,234'"),
        ("x;y\n0,5;1.234,5\n", "Line 2, column 'y': '1.234,5'"),
        ("70001,1,2\n80002,3,4\n90007,5,6\n", "id_column='0'"),
        ("id,x,y\na,1,2\nb,3,4\nTotal,4,6\n", "Line 4: 'Total' sums"),
        ("id,x\n1,0.5\n,0.5\n", "Line 3, .* the id is empty"),
        ('id,x\n1,0.5\n"2,0.5\n3,0.5\n', "Line 3: a quotation mark"),
        ('v\n"[1,\n2]"\n"[1, 2, 3]"\n', "Line 4, .* the list has 3 values, but the first has 2"),
        ("id,v\n1,[1 2 ... 3]\n", "Line 2, .*tolist"),
        ("id,v\n1,[1 2]\n2,\n", "Line 3, .* '' is not a list"),
        ("id,v\n1,[1,2,3,4]\n", "quotes around each list"),
        ("7,[1,2,3,4]\n9,[1,2,3,4]\n", "is not a"),
        ("id,embedding\n1,0.5,2,3\n2,0.5,2,3\n", "quotes around each list"),
        ("a,b,features\n1.5,2,1 2 3\n2.5,4,4 5 6\n", "Either the lists in 'features'"),
        ('x,note\n0.5,"a\n1.5,"b"\n2.5,c\n', "Line 2: a quotation mark"),
        ("3 2\na 0.5 1\nb 0.5 1\n", "announces 3 words, but 2"),
        ("a 0.5 1.5\nb 0.5 1.5 2.5\nc 0.5 1.5\n", "Line 2 .* has 3 values"),
        ("a,7,0.5\nb,3,1.5\nc,9,2.5\n", "id_column='1'"),
        ("0.5," * 200_000 + "1\n", "dimension must be"),
        ("a,0,9\nb,1,7\nc,2,8\nd,3,7\ne,4,9\n", "id_column='1'"),
        ("0,-27,69\n1,38,-14\n2,-97,24\n", "id_column='0'"),
        ("1,2,3,4,5\n9,6,7,8,9\n", "column numbers or a vector"),
        ("1,oops,2\n", "Line 1, column '1': 'oops'"),
        ("v\noops\n[1]\n[2]\n", "Line 2, column 'v': 'oops'"),
        ("x,x\n1,2\n", "named 'x'"),
        ("x,y\n", "no rows"),
        ("\n \n", "no rows"),
        ("a,b\nc,d\n", "No vectors"),
        ("0.5,1\n" * 5_000 + "0.5,x\n", "Line 5001, column '1'"),
    ],
    ids=lambda value: value[:20],
)
def test_faults_are_named_with_their_line(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_list_longer_than_the_csv_module_allows(read):
    limit, vector = csv.field_size_limit(), np.random.default_rng(0).random(20_000, np.float32)
    assert np.array_equal(read(f'id,v\n1,"{vector.tolist()}"\n').vectors, [vector])
    assert csv.field_size_limit() == limit


def test_lists_that_numpy_wrapped_over_many_lines(read):
    vectors = np.random.default_rng(0).normal(size=(30, 768)).round(3).astype(np.float32)
    found = read(pd.DataFrame({"embedding": list(vectors)}).to_csv())
    assert np.array_equal(found.vectors, vectors) and ids_of(found) == list(range(30))


@st.composite
def tables(draw):
    shape = draw(st.tuples(st.integers(1, 6), st.integers(1, 5)))
    vectors = draw(arrays(np.float32, shape, elements=st.floats(-(2**40), 2**40, width=32)))
    words = st.text('a0é #"=,;\t\n[]', min_size=1).filter(str.strip).map("0{}x".format)
    kinds = [words, st.integers(-(2**63), 2**63 - 1), st.integers(0, 2**64 - 1)]
    return vectors, draw(
        st.lists(draw(st.sampled_from(kinds)), min_size=shape[0], max_size=shape[0])
    )


@seeded
@given(tables(), st.sampled_from(",;\t|"), st.booleans(), st.booleans())
def test_what_the_csv_module_writes_comes_back_exactly(read, table, delimiter, listed, quoted):
    vectors, ids = table
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL if quoted else 0)
    writer.writerow(["id", *(["v"] if listed else (f"d{n}" for n in range(vectors.shape[1])))])
    for name, vector in zip(ids, vectors.tolist(), strict=True):
        writer.writerow([name, *([vector] if listed else vector)])
    found = read(text.getvalue())
    assert np.array_equal(found.vectors, vectors) and ids_of(found) == ids


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 0, 0]],
        [[0, 0.5, 1.5]],
        [[1, 2], [3, 4]],
        [[50, 2, 3]],
        np.arange(10).reshape(2, 5).tolist(),
    ],
)
def test_a_small_plain_matrix_is_read_as_one(read, rows):
    assert read("\n".join(",".join(map(str, row)) for row in rows)).vectors.tolist() == rows


@pytest.mark.parametrize("title", ["# made by", "# by", "My table\n", "My small table\n"])
def test_a_title_with_as_many_words_as_a_header(read, title):
    assert read(f"{title}\n14 11 7\n47 43 13\n").vectors.tolist() == [[14, 11, 7], [47, 43, 13]]


def test_a_title_with_a_number_does_not_pick_the_delimiter(read):
    assert read("Export 2024\n0,75| -0,5\n").vectors.tolist() == [[0.75, -0.5]]


def test_a_header_with_one_column_number(read):
    found = read("id|0|phone\na|5|none given\nb|-62|555 12 34\n", column="0")
    assert (found.vectors.tolist(), ids_of(found)) == ([[5], [-62]], ["a", "b"])


def test_a_saved_table_is_read_rightly_or_asks_for_an_option_that_settles_it(read):
    pick, random = Random(0).choice, np.random.default_rng(0)
    for _ in range(400):
        count, dim = pick([1, 2, 3, 4, 6, 50]), pick([2, 3, 12])
        vectors = random.normal(size=(count, dim)).round(4)
        delimiter, header = pick(",\t;| "), pick([True, False])
        form = pick([None, "doc{}", "Room {}", "Tea, no. {}", "#tag{}", "00{}", "9000{}", "{}"])
        if form == "{}" and count == 1 and not header:  # the bytes of a plain matrix
            continue
        table = pd.DataFrame(vectors).add_prefix(pick(["", "dim_"]))
        ids = form and [form.format(row) for row in range(count)]
        if ids:
            table.insert(0, "id", ids)
        style = {"sep": delimiter, "decimal": pick(".,"), "quoting": pick([0, csv.QUOTE_ALL])}
        text = table.to_csv(index=False, header=header, **style)
        if '"' not in text and pick([True, False]):
            text = text.replace(delimiter, delimiter + " ")
        text = pick(["", "# made by me\n", "My table\n\n"]) + text
        try:
            found = read(text)
        except ValueError as error:
            assert ids and not header and "id_column='0'" in str(error), text
            found = read(text, id_column="0")
        assert np.array_equal(found.vectors, vectors.astype(np.float32)), text
        assert (ids_of(found) and list(map(str, ids_of(found)))) == ids, text


def test_jumbled_text_gives_a_finite_matrix_or_a_one_line_error(read):
    random = np.random.default_rng(0)
    pieces = [*',,,;\t \n\n\n\r"[]#.-0112', "0.5", "id", "x1", "x2", "nan", "\0", "\x85", "²", "٣"]
    clean = ["id,x1,x2\n1,0.5,2\n2,1.5,3\n", 'id,v\n1,"[1, 2]"\n2,"[3, 4]"\n', "1;2\n3;4\n", ""]
    for attempt in range(800):
        text = list(clean[attempt % len(clean)])
        for piece in random.integers(len(pieces), size=random.integers(1, 4 if text else 25)):
            text.insert(random.integers(len(text) + 1), pieces[piece])
        try:
            vectors = read("".join(text)).vectors
        except ValueError as error:
            assert len(str(error).splitlines()) == 1 and str(error).endswith("."), text
        else:
            assert vectors.size and np.isfinite(vectors).all(), text
