"""Resuming in PyTorch's order: any sampler gives its remaining rows again, or is refused."""

import copy
import itertools
import json
import pickle
import random

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DistributedSampler, SubsetRandomSampler

import headrace as hr
import samplers
from samplers import ROWS, SHUFFLES, SIZE
from support import Noisy, Rows, draw, each, seed_generators

EVERY_KIND = samplers.STOCK | samplers.WRITTEN
THREADS = {"num_workers": 2, "threads": True}  # they read ahead as processes do, and start sooner
PLACES = {"inline": {}, "ahead": THREADS}

same_epoch = pytest.mark.filterwarnings("ignore:The DistributedSampler shuffles")


def loader_of(**options):
    return hr.DataLoader(Rows(ROWS), collate_fn=repr, **options)


def through_json(state):
    return json.loads(json.dumps(state, allow_nan=False))


def generators():
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def restore(saved):
    random.setstate(saved[0])
    np.random.set_state(saved[1])
    torch.set_rng_state(saved[2])


def train(loader, epochs, step=draw, checkpoints=None):
    """Each epoch's batches. A checkpoint is (epoch, batches so far, state, generators)."""

    def checkpoint(epoch, batches):
        if checkpoints is not None:
            checkpoints.append((epoch, batches, through_json(loader.state_dict()), generators()))

    results = []
    for epoch in epochs:
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        results.append(batches := [])
        iterator = iter(loader)
        checkpoint(epoch, 0)
        for batch in iterator:
            batches.append(batch)
            step()
            checkpoint(epoch, len(batches))
        checkpoint(epoch, len(batches))
    return results


def check_resumes(make, step, later_epochs_repeat=True):
    seed_generators(0)
    checkpoints = []
    whole = train(make(), range(3), step, checkpoints)
    for epoch, done, state, saved in checkpoints:
        length = len(whole[epoch])
        if epoch == 2 or done not in ((0, 1, length) if epoch == 0 else (0, length - 1, length)):
            continue
        where = f"epoch {epoch} after {done} batches"
        seed_generators(1)
        loader = make()
        loader.load_state_dict(state)
        if done < length:
            assert train(loader, [epoch], step) == [whole[epoch][done:]], where
        if not later_epochs_repeat or (done < length and (epoch, done) != (0, 1)):
            continue
        # With the global generators as they were, so are the epochs that follow.
        loader = make()
        restore(saved)
        loader.load_state_dict(state)
        rest = [whole[epoch][done:]] if done < length else []
        rest += whole[epoch + 1 :]
        assert train(loader, range(3 - len(rest), 3), step) == rest, where


@each("place", PLACES)
@each("options", EVERY_KIND)
def test_a_sampler_resumes_anywhere_though_the_training_loop_draws(options, place):
    check_resumes(lambda: loader_of(**options(), **place), draw)


@pytest.mark.parametrize("kind", ["shuffle", "shared generator", "counts epochs, unbatched"])
def test_persistent_workers_draw_their_seed_once_with_a_resume_as_without(kind):
    check_resumes(lambda: loader_of(**EVERY_KIND[kind](), **THREADS, persistent_workers=True), draw)


@each("place", PLACES)
@each("kind", {"at every pull": samplers.AtEveryPull, "later": samplers.AfterTheFirstBatch})
@each("shuffle", SHUFFLES)
def test_a_sampler_may_go_on_drawing_from_a_global_generator_that_the_loop_leaves_alone(
    shuffle, kind, place
):
    step = np.random.random if shuffle is SHUFFLES["torch"] else lambda: torch.rand(())
    check_resumes(lambda: loader_of(sampler=kind(shuffle), batch_size=SIZE, **place), step, False)


def state_after(loader, batches, step=draw):
    """And the batches that remain."""
    iterator = iter(loader)
    for _ in itertools.islice(iterator, batches):
        step()
    return through_json(loader.state_dict()), list(itertools.islice(iterator, 50))


@each("shuffle", SHUFFLES)
def test_a_generator_shared_with_the_loop_is_refused_and_a_seed_mends_that(shuffle):
    def make(seed):
        return loader_of(sampler=samplers.AtEveryPull(shuffle), batch_size=SIZE, seed=seed)

    seed_generators(0)
    state, _ = state_after(make(None), 4)
    with pytest.raises(hr.DataError, match="share no random generator with the training loop"):
        make(None).load_state_dict(state)
    state, rest = state_after(make(3), 4)
    (loader := make(3)).load_state_dict(state)
    assert list(loader) == rest


def test_a_shared_generator_that_no_delivered_batch_came_from_gives_the_remaining_rows():
    def make():
        return loader_of(sampler=samplers.AfterTheFirstBatch(SHUFFLES["numpy"]), batch_size=SIZE)

    (loader := make()).load_state_dict(state_after(make(), 1)[0])
    assert sorted(row for batch in loader for row in json.loads(batch)) == list(range(SIZE, ROWS))


@each("place", PLACES)
def test_batches_that_are_made_as_the_epoch_before_ends_may_vary_in_number(place):
    def make():
        return loader_of(batch_sampler=samplers.RemakesBatchesAtTheEnd(), **place)

    checkpoints = []
    whole = train(make(), range(3), draw, checkpoints)
    _, _, state, _ = next(each for each in checkpoints if each[:2] == (1, 1))
    (loader := make()).load_state_dict(state)
    assert train(loader, [1]) == [whole[1][1:]]


def test_a_list_that_is_shuffled_in_place_may_begin_in_any_order():
    def make():
        return loader_of(sampler=samplers.InPlace(random.sample(range(ROWS), ROWS)))

    state, rest = state_after(make(), 1)
    (loader := make()).load_state_dict(state)
    assert list(loader) == rest


@each("options", EVERY_KIND)
def test_taking_states_changes_nothing(options):
    results = []
    for checkpoints in (None, []):
        seed_generators(0)
        made = options()
        if isinstance(made.get("sampler"), samplers.OwnGenerator):
            made["sampler"].rng = random.Random(1)
        results.append((train(loader_of(**made), range(2), draw, checkpoints), draw()))
    assert results[0] == results[1]


@same_epoch
@each("options", EVERY_KIND)
def test_a_used_loader_goes_back_and_resumes_twice_leaving_the_global_generators_alone(options):
    loader = loader_of(**options())
    list(loader)
    state, rest = state_after(loader, 1)
    list(loader)
    seed_generators(2)
    expected = draw()
    seed_generators(2)
    loader.load_state_dict(state)
    assert (loader.state_dict(), draw()) == (state, expected)
    for taken in (0, 1):
        state, later = state_after(loader, taken)
        assert later == rest[taken:]
        (loader := loader_of(**options())).load_state_dict(state)
    assert len(rest) == 1 or list(loader) == rest[1:]


@pytest.mark.parametrize(
    "kind", ["weighted", "subset with a generator", "eager numpy", "by class", "stateful"]
)
def test_with_a_seed_a_sampler_resumes_and_so_do_the_epochs_after_it(kind):
    options, checkpoints = EVERY_KIND[kind], []
    whole = train(loader_of(**options(), seed=4), range(3), draw, checkpoints)
    state = next(state for epoch, done, state, _ in checkpoints if (epoch, done) == (1, 1))
    (loader := loader_of(**options(), seed=4)).load_state_dict(state)
    assert train(loader, [1, 2]) == [whole[1][1:], whole[2]]


@pytest.mark.parametrize(("before", "after"), [(0, 2), (2, 0), (2, 3)])
@pytest.mark.parametrize("kind", ["shuffle", "counts epochs, unbatched", "from its last order"])
def test_the_number_of_worker_processes_may_differ(kind, before, after):
    state, rest = state_after(loader_of(**EVERY_KIND[kind](), num_workers=before), 2)
    (loader := loader_of(**EVERY_KIND[kind](), num_workers=after)).load_state_dict(state)
    assert list(loader) == rest


def test_resumed_workers_do_not_repeat_the_augmentations_of_the_first_batches():
    loader = hr.DataLoader(Noisy(8), 2, num_workers=1)
    iterator = iter(loader)
    first = next(iterator)["noise"][0].tolist()
    loader.load_state_dict(loader.state_dict())
    assert not {x for batch in loader for x in batch["noise"][0].tolist()} & set(first)


def test_our_order_resumes_from_within_another_sampler():
    def make():
        ours = hr.DataLoader(Rows(ROWS), shuffle=hr.Blocks(2, 8))
        return loader_of(batch_sampler=BatchSampler(ours.sampler, SIZE, False))

    list(loader := make())
    state, rest = state_after(loader, 2)
    (other := make()).load_state_dict(state)
    assert [list(other), list(other)] == [rest, list(loader)]


def test_an_endless_sampler_resumes():
    class Endless:
        def __iter__(self):
            while True:
                yield from torch.randperm(ROWS).tolist()

    state, rest = state_after(loader_of(sampler=Endless(), batch_size=SIZE), 30, random.random)
    (loader := loader_of(sampler=Endless(), batch_size=SIZE)).load_state_dict(state)
    assert list(itertools.islice(loader, 50)) == rest


def test_a_list_that_the_program_shuffles_is_not_written_and_must_be_shuffled_alike():
    shuffled, rows = random.Random(1).sample(range(ROWS), ROWS), list(range(ROWS))
    loader = loader_of(sampler=rows, batch_size=SIZE)
    rows[:] = shuffled
    state, rest = state_after(loader, 2)
    rows.sort()
    with pytest.raises(hr.DataError, match="whatever the program had changed in it"):
        loader.load_state_dict(state)
    assert rows == list(range(ROWS))
    rows[:] = shuffled
    loader.load_state_dict(state)
    assert list(loader) == rest


@each("make_key", samplers.KEYS)
def test_keys_of_any_kind_resume_and_are_refused_if_their_order_cannot_be_repeated(make_key):
    def make(is_seeded, **options):
        return loader_of(sampler=samplers.Keyed(make_key, is_seeded), batch_size=SIZE, **options)

    state, rest = state_after(make(True, num_workers=1), 4)
    (loader := make(True)).load_state_dict(state)
    assert list(loader) == rest
    state, _ = state_after(make(False), 4)
    with pytest.raises(hr.DataError, match="does not give the batches that were delivered"):
        make(False).load_state_dict(state)


def test_a_refused_state_leaves_the_sampler_and_the_position_as_they_were():
    def make(first):
        return loader_of(
            sampler=SubsetRandomSampler(range(first, 20 + first), samplers.generator())
        )

    state, rest = state_after(make(0), 3)
    foreign, _ = state_after(make(1), 9)
    (loader := make(0)).load_state_dict(state)
    with pytest.raises(hr.DataError, match="another order"):
        loader.load_state_dict(foreign)
    twin = make(0)
    list(twin)
    assert [list(loader), list(loader)] == [rest, list(twin)]


def test_an_epoch_that_is_over_need_not_be_repeatable():
    loader = loader_of(sampler=samplers.Keyed(int, is_seeded=False), batch_size=SIZE)
    state, _ = state_after(loader, 6)
    (loader := loader_of(sampler=loader.sampler, batch_size=11)).load_state_dict(state)
    assert len(list(loader)) == 2


def distributed(rank=0, world=2, **options):
    return loader_of(sampler=DistributedSampler(range(ROWS), world, rank), batch_size=3, **options)


@each("target", {"loader": lambda loader: loader, "sampler": lambda loader: loader.sampler})
@pytest.mark.parametrize("is_before", [True, False])
@pytest.mark.parametrize(("done", "epoch"), [(2, 5), (4, 6)])
def test_set_epoch_may_come_before_or_after_the_state(target, is_before, done, epoch):
    whole = train(distributed(), [5, 6])
    loader = distributed()
    target(loader).set_epoch(5)
    state, _ = state_after(loader, done)
    loader = distributed()
    steps = [lambda: target(loader).set_epoch(epoch), lambda: loader.load_state_dict(state)]
    for step in steps if is_before else steps[::-1]:
        step()
    assert list(loader) == (whole[0][2:] if epoch == 5 else whole[1])


@each("place", PLACES | {"our order": {"seed": 1}})
def test_an_epoch_does_not_come_twice_if_the_sampler_is_set_to_it_after_its_last_batch(place):
    checkpoints = []
    whole = train(distributed(**place), [5, 6], checkpoints=checkpoints)
    state = next(each[2] for each in checkpoints if each[:2] == (5, len(whole[0])))
    for _ in range(2):  # a resumed run may save again at once
        (loader := distributed(**place)).load_state_dict(state)
        state = loader.state_dict()
        assert train(loader, [5, 6]) == [[], whole[1]]


@pytest.mark.parametrize("epoch", [0, 1])
def test_a_state_that_is_saved_while_the_workers_start_is_of_their_epoch(epoch):
    class SavingDataset(Rows):
        def __reduce__(self):  # iter() pickles the dataset, as a signal could come then
            states.append(loader.state_dict())
            raise KeyboardInterrupt

    def new_loader(dataset):
        sampler = SubsetRandomSampler(range(ROWS))
        return hr.DataLoader(dataset, SIZE, sampler=sampler, seed=1, collate_fn=repr)

    states, whole = [], train(new_loader(Rows(ROWS)), range(3))
    train(loader := new_loader(SavingDataset(ROWS)), range(epoch))
    loader.num_workers, loader.multiprocessing_context = 1, "spawn"
    with pytest.raises(KeyboardInterrupt):
        iter(loader)
    for state in (states[0], loader.state_dict()):
        (resumed := new_loader(Rows(ROWS))).load_state_dict(state)
        assert train(resumed, range(epoch, 3)) == whole[epoch:]


@each("target", {"loader": lambda loader: loader, "sampler": lambda loader: loader.sampler})
def test_setting_another_epoch_gives_up_a_loaded_position(target):
    state, _ = state_after(distributed(), 2)
    (loader := distributed()).load_state_dict(state)
    target(loader).set_epoch(1)
    assert [list(loader)] == train(distributed(), [1])


@each("place", PLACES)
def test_a_sampler_that_counts_on_from_the_epoch_it_is_told_keeps_a_loaded_position(place):
    class CountsOn(samplers.Sized):
        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            self.epoch += 1
            return iter(np.random.default_rng(self.epoch).permutation(ROWS).tolist())

    first, second = (loader_of(sampler=CountsOn(), batch_size=None, **place) for _ in range(2))
    first.sampler.set_epoch(np.int64(3))
    state, rest = state_after(first, 2)
    second.load_state_dict(state)
    assert train(second, [np.int64(3)]) == [rest]


def test_a_state_taken_after_set_epoch_keeps_the_samplers_generator():
    loader = loader_of(**samplers.STOCK["subset with a generator"]())
    list(loader)
    loader.set_epoch(1)
    state = through_json(loader.state_dict())
    (twin := loader_of(**samplers.STOCK["subset with a generator"]())).load_state_dict(state)
    assert list(twin) == list(loader)


def test_the_state_of_one_rank_serves_another():
    loader = distributed(0)
    loader.set_epoch(3)
    state, _ = state_after(loader, 1)
    (other := distributed(1)).load_state_dict(state)
    assert list(other) == train(distributed(1), [3])[0][1:]


def test_another_ranks_rows_or_random_numbers_are_not_taken_over_in_silence():
    def make(sampler, rank):
        sampler.rank = rank
        return loader_of(sampler=sampler, batch_size=2)

    state, _ = state_after(make(samplers.InPlace(list(range(0, ROWS, 2))), 0), 2)
    with pytest.raises(hr.DataError, match="that of rank 0, and this sampler's"):
        make(samplers.InPlace(list(range(1, ROWS, 2))), 1).load_state_dict(state)
    state, _ = state_after(make(samplers.Lazy(SHUFFLES["numpy"]), 0), 2)
    with pytest.raises(hr.DataError, match="that of rank 0, and this sampler's"):
        make(samplers.Lazy(SHUFFLES["numpy"]), 1).load_state_dict(state)


@each("duplicate", {"pickle": lambda x: pickle.loads(pickle.dumps(x)), "deepcopy": copy.deepcopy})
def test_a_copy_keeps_a_loaded_position(duplicate):
    state, rest = state_after(loader_of(sampler=samplers.ByClass(), batch_size=SIZE), 2)
    (loader := loader_of(sampler=samplers.ByClass(), batch_size=SIZE)).load_state_dict(state)
    assert [list(duplicate(loader)), list(loader)] == [rest, rest]


@same_epoch
def test_the_state_holds_no_list_of_rows_that_can_be_made_again():
    class Long(samplers.KeepsItsOrder):
        def __len__(self):
            return 50_000

    rows = range(50_000)
    for sampler, most in (
        (torch.utils.data.RandomSampler(rows), 700),
        (DistributedSampler(rows, 2, 0), 700),
        (SubsetRandomSampler(list(rows)), 6000),
        (Long(), 16_000),
    ):
        loader = hr.DataLoader(rows, batch_sampler=BatchSampler(sampler, 10_000, False))
        for _ in itertools.chain(loader, loader):
            draw()
            assert len(json.dumps(loader.state_dict())) < most
