"""Threads inside a span."""

import threading

from gaitlu.pipeline.parallel import Threads


def test_a_pool_that_is_resized_in_mid_work_keeps_the_order_and_uses_its_new_threads():
    threads, together, taken = Threads(1), threading.Barrier(4), []

    def items():
        for number in range(40):
            taken.append(number)
            if number in (10, 30):
                threads.resize(4 if number == 10 else 1)
            yield number

    def work(number):
        if 12 <= number < 16:
            together.wait(60)  # passes only if four run at once
        return 2 * number

    leads = []
    for number, result in enumerate(threads.map_ahead(work, items(), most=8)):
        assert result == 2 * number
        leads.append(taken[-1] - number)
    assert len(leads) == 40 and (max(leads[:9]), max(leads), max(leads[30:])) == (1, 4, 1)
