from mixlap import warming


def test_a_warm_up_gives_way_at_once_and_quietly():
    asked = []

    def should_stop():
        asked.append(True)
        return len(asked) == 3

    warming.warm_up(should_stop)
    assert len(asked) == 3
