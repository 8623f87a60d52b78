import pytest

from memroute.errors import InvalidInputError
from memroute.transfer.formats import read_links


def links(folder, content):
    path = folder / "people.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [link.identities for link in read_links(path)]


@pytest.mark.parametrize(
    "content",
    [
        "name,slack,telegram,email\nAnn,U1,11,a@x.org\nBo,U2,22,a@x.org\nCy,U3,n/a,\n",
        "\ufeffStaff, 2024\r\n\r\nName;Slack ID;Telegram_user_id\r\nLee, Ann; U1 ;11\r\n;;\r\nBo;slack:U2;22\r\n",
        "姓名\tSlack\tTelegram\n张三\tU1\t11\n李四\tU2\t22".encode("utf-16"),
        "姓名,Slack,Telegram\n张三,U1,11\n李四,U2,22".encode("gbk"),
        "slack:U1,telegram:11\nslack:U2,,telegram:22\nslack:U1,telegram:11\n",
        "who;first;second\nAnn;slack:U1;telegram:11\nBo;Slack:U2;telegram:22\n",
    ],
)
def test_sheets_as_people_save_them_give_the_same_links(tmp_path, content):
    assert links(tmp_path, content) == [("slack:U1", "telegram:11"), ("slack:U2", "telegram:22")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("slack,telegram\nU1,11\n\nU2,1.23E+09", "row 4, column 2: a spreadsheet"),
        ("slack:U1,telegram:1.23E+09", "row 1, column 2: a spreadsheet"),
        ("slack,discord\nU1,123456789012345000", "row 2, column 2: a spreadsheet"),
        ("slack,telegram\nU1,@ann", "row 2, column 2: is not one telegram user id"),
        ("slack,telegram\ntelegram:11,slack:U1", "another platform"),
        ("slack,telegram\nU1,11\nU2,11", "row 3: 'telegram:11' is also in row 2"),
        ("name,web,wechat\nLee,Ann,a1,w1", "row 2: has more cells"),
        ("slack:U1,telegram:11\nslack:U2,22", "row 2, column 2: should read platform:id"),
        ("U1,11\nslack:U2,telegram:22", "row 1: bare ids need a header"),
        ('slack,telegram\n"U1,11\nU2,22', "row 2: is not valid CSV"),
        ("slack,telegram\nU1,", "no row holds two"),
        ("", "neither a header"),
    ],
)
def test_a_doubtful_sheet_is_refused_whole(tmp_path, content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        links(tmp_path, content)
