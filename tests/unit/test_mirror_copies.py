"""A server's copies of mirrored groups follow their rows, and stay within their room."""

from habitus.storage.redis.copies import CopyCache

ADA, BOB, CY = (("rule", "default", user, "") for user in ("ada", "bob", "cy"))


def rows(letter):
    return b'{"a": "%b"}' % (letter * 10_000)


def kept(cache):
    return [bucket for bucket in (ADA, BOB, CY) if cache.get(bucket)]


def test_indexes_outlive_a_new_version_only_if_the_rows_are_the_same():
    cache = CopyCache(25_000)
    cache.keep(ADA, 1, rows(b"a")).group.indexes["book"] = "compiled"
    again = cache.keep(ADA, 2, rows(b"a"))
    assert (again.version, again.group.indexes) == (2, {"book": "compiled"})
    assert cache.keep(ADA, 3, rows(b"b")).group.indexes == {}


def test_the_copy_unused_for_longest_makes_room():
    cache = CopyCache(25_000)
    for version in range(5):
        cache.keep(ADA, version, rows(b"%d" % version))
    cache.keep(BOB, 1, rows(b"b"))
    assert cache.get(ADA).version == 4
    cache.keep(CY, 1, rows(b"c"))
    assert kept(cache) == [ADA, CY]


def test_what_is_compiled_later_takes_room_too():
    cache = CopyCache(25_000)
    cache.keep(BOB, 1, rows(b"b"))
    cache.keep(ADA, 1, rows(b"a")).group.add_size(10_000)
    assert kept(cache) == [ADA]


def test_a_group_larger_than_the_room_is_served_and_not_kept():
    cache = CopyCache(5000)
    assert list(cache.keep(ADA, 1, rows(b"a")).group.bodies()) == ["a"]
    assert kept(cache) == []
