/* What must hold for any options, tried on seeded random ones. */
#include "reader.h"

#include <stdio.h>
#include <string.h>

enum {
    MOST_ROWS = 400,
    MOST_RANKS = 9,
    TRIALS = 1200,
};

/* A training job: the options, and a reader for each rank. */
typedef struct job {
    int trial;
    uint64_t draws;
    int64_t rows;
    hr_loader_options options;
    double weights[MOST_ROWS];
    int64_t lengths[MOST_ROWS];
    int64_t block_starts[MOST_ROWS];
    int world;
    reader ranks[MOST_RANKS];
} job;

#define REQUIRE(self, condition)                                                                   \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("trial %d, %d ranks: %s, at %s", (self)->trial, (self)->world, #condition,    \
                     state_of((self)->ranks));                                                     \
    } while (0)

static int64_t from(job *self, int64_t least, int64_t most) {
    uint64_t random = hr_random((uint64_t)self->trial, self->draws++);
    return least + (int64_t)(random % (uint64_t)(most - least + 1));
}

static bool one_in(job *self, int n) {
    return from(self, 1, n) == 1;
}

static void choose_sequence(job *self) {
    hr_loader_options *options = &self->options;
    int64_t kind = from(self, 0, 4);
    if (kind > 1) options->flags |= HR_SHUFFLE;
    if (kind == 1) options->weights = self->weights;
    if (kind == 2) options->block_rows = from(self, 1, 12);
    if (kind == 2 && !one_in(self, 3)) options->window_rows = from(self, 1, 50);
    if (kind == 3) {
        options->block_starts = self->block_starts;
        options->window_rows = from(self, 0, 50);
        for (int64_t row = 0; row < self->rows; row += from(self, 1, 15))
            self->block_starts[options->n_blocks++] = row;
    }
    for (int64_t row = 0; row < self->rows; row++) {
        self->weights[row] = (double)from(self, row == 0, 3);
        self->lengths[row] = from(self, 0, 20);
    }
}

static void choose_batches(job *self) {
    hr_loader_options *options = &self->options;
    options->batch_size = from(self, 1, one_in(self, 2) ? 3 : 17);
    if (one_in(self, 2)) {
        options->lengths = self->lengths;
        options->bucket_noise = one_in(self, 2) ? 0.1 : 0;
        if (one_in(self, 2)) options->bucket_rows = from(self, 1, 60);
        if (one_in(self, 2)) options->max_tokens = from(self, 1, 80);
    }
    if (!options->max_tokens && one_in(self, 2))
        options->flags |= one_in(self, 3) ? HR_DROP_LAST : HR_ROLLOVER;
    if (self->rows && one_in(self, 3)) options->batches_per_epoch = from(self, 1, 25);
}

/* The rows that one step needs. */
static int64_t least_for_a_step(const job *self, int world) {
    bool is_full = self->options.flags & (HR_DROP_LAST | HR_ROLLOVER);
    return world * (is_full ? self->options.batch_size : 1);
}

static bool can_run_on(const job *self, int world) {
    return !self->options.batches_per_epoch || (self->options.flags & HR_ROLLOVER) ||
           self->rows >= least_for_a_step(self, world);
}

static int choose_world(job *self) {
    int world = (int)from(self, 1, MOST_RANKS);
    while (!can_run_on(self, world)) world--;
    return world;
}

static hr_loader_options options_of_rank(const job *self, int rank) {
    hr_loader_options options = self->options;
    options.rank = rank;
    options.world_size = self->world;
    return options;
}

static void start(job *self, int world) {
    self->world = world;
    for (int rank = 0; rank < world; rank++)
        open_reader(&self->ranks[rank], self->rows, options_of_rank(self, rank));
}

static void stop(job *self) {
    for (int rank = 0; rank < self->world; rank++) close_reader(&self->ranks[rank]);
}

static void start_trial(job *self, int trial) {
    *self = (job){.trial = trial, .options.seed = (uint64_t)trial};
    self->rows = from(self, 0, one_in(self, 8) ? MOST_ROWS : 50);
    choose_sequence(self);
    choose_batches(self);
    if (!can_run_on(self, 1)) self->options.batches_per_epoch = 0;
    start(self, choose_world(self));
}

static void restart(job *self, int world) {
    char state[4096];
    assert_true(snprintf(state, sizeof state, "%s", state_of(self->ranks)) < (int)sizeof state);
    stop(self);
    start(self, world);
    for (int rank = 0; rank < world; rank++) load_state(&self->ranks[rank], state);
    assert_string_equal(state_of(self->ranks), state);
}

static void begin_all(job *self) {
    for (int rank = 0; rank < self->world; rank++) begin_epoch(&self->ranks[rank]);
}

static void check_size(job *self, const reader *rank) {
    const hr_loader_options *options = &self->options;
    int64_t longest = 0;
    for (int64_t i = 0; i < rank->count; i++) {
        REQUIRE(self, rank->rows[i] >= 0 && rank->rows[i] < self->rows);
        if (self->lengths[rank->rows[i]] > longest) longest = self->lengths[rank->rows[i]];
    }
    if (options->max_tokens)
        REQUIRE(self, rank->count == 1 || rank->count * longest <= options->max_tokens);
    else if (options->flags & (HR_DROP_LAST | HR_ROLLOVER))
        REQUIRE(self, rank->count == options->batch_size);
    else
        REQUIRE(self, rank->count <= options->batch_size);
}

/* Either every rank has a batch, or none has. */
static bool step_all(job *self) {
    bool has_batch = take_batch(self->ranks);
    for (int rank = 1; rank < self->world; rank++)
        REQUIRE(self, take_batch(&self->ranks[rank]) == has_batch);
    for (int rank = 0; has_batch && rank < self->world; rank++)
        check_size(self, &self->ranks[rank]);
    return has_batch;
}

static void expect_one_state(job *self) {
    for (int rank = 1; rank < self->world; rank++)
        REQUIRE(self, strcmp(state_of(&self->ranks[rank]), state_of(self->ranks)) == 0);
}

/* The rows that the laps so far have called for, and that have not come. */
typedef struct account {
    int64_t lap;
    int owed[MOST_ROWS];
    /* Since the last step, and with it: */
    int largest_world;
    bool was_warned;
} account;

static void open_lap(job *self, account *book) {
    const hr_loader_options *options = &self->options;
    int64_t drawn[MOST_ROWS];
    reader plain;
    open_reader(&plain, self->rows,
                (hr_loader_options){
                    .seed = options->seed, .weights = options->weights, .batch_size = MOST_ROWS});
    set_epoch(&plain, book->lap);
    for (int64_t i = read_epoch(&plain, drawn, MOST_ROWS); i--;) book->owed[drawn[i]]++;
    close_reader(&plain);
}

static void close_lap(job *self, account *book) {
    int64_t left_out = 0;
    for (int64_t row = 0; row < self->rows; row++) left_out += book->owed[row];
    REQUIRE(self, left_out < least_for_a_step(self, book->largest_world));
    if (!(self->options.flags & (HR_DROP_LAST | HR_ROLLOVER)))
        REQUIRE(self, left_out == 0 || book->was_warned);
    if (!(self->options.flags & HR_ROLLOVER)) memset(book->owed, 0, sizeof book->owed);
    book->lap++;
}

static void note_the_job(const job *self, account *book) {
    if (self->world > book->largest_world) book->largest_world = self->world;
    book->was_warned |= self->ranks->plan->warning.size > 0;
}

static void enter_step(job *self, account *book) {
    note_the_job(self, book);
    /* The seed of a task's rows tells its lap. */
    while (self->ranks->task.seed != hr_lap_key(self->options.seed, book->lap, HR_FOR_ROWS)) {
        REQUIRE(self, book->lap < 1000000);
        close_lap(self, book);
        open_lap(self, book);
    }
    for (const reader *rank = self->ranks; rank < self->ranks + self->world; rank++)
        for (int64_t i = 0; i < rank->count; i++) REQUIRE(self, book->owed[rank->rows[i]]-- > 0);
    book->largest_world = 0;
    book->was_warned = false;
    note_the_job(self, book);
}

static void each_row_comes_once_through_any_chain_of_world_sizes(void **state) {
    (void)state;
    job self;
    int64_t steps = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        start_trial(&self, trial);
        account book = {0};
        open_lap(&self, &book);
        int steps_in_a_run = (int)from(&self, 1, 12);
        begin_all(&self);
        for (int turn = 0; turn < 50; turn++) {
            note_the_job(&self, &book);
            bool has_stepped = step_all(&self);
            if (has_stepped) enter_step(&self, &book);
            steps += has_stepped;
            bool is_lost = one_in(&self, steps_in_a_run + 1);
            if (is_lost) expect_one_state(&self);
            if (is_lost) restart(&self, choose_world(&self));
            if (is_lost || !has_stepped) begin_all(&self);
        }
        stop(&self);
    }
    assert_true(steps > 25L * TRIALS);
}

static void expect_same_batch(job *self, const reader *one, const reader *other) {
    REQUIRE(self, one->count == other->count);
    REQUIRE(self, memcmp(one->rows, other->rows, (size_t)one->count * sizeof *one->rows) == 0);
    REQUIRE(self, one->task.batch_seed == other->task.batch_seed);
    REQUIRE(self, one->task.seed == other->task.seed && one->task.epoch == other->task.epoch);
}

static void a_resume_at_each_step_changes_no_batch(void **state) {
    (void)state;
    job self;
    for (int trial = 0; trial < TRIALS / 4; trial++) {
        start_trial(&self, trial);
        int rank = (int)from(&self, 0, self.world - 1);
        reader *steady = &self.ranks[rank];
        reader resumed;
        open_reader(&resumed, self.rows, options_of_rank(&self, rank));
        for (int epoch = 0; epoch < 3; epoch++) {
            int64_t length = length_of(steady);
            begin_epoch(steady);
            if (length == 0) begin_epoch(&resumed);
            while (take_batch(steady)) {
                reopen_reader(&resumed, options_of_rank(&self, rank));
                set_epoch(&resumed, epoch);
                REQUIRE(&self, length_of(&resumed) == length);
                begin_epoch(&resumed);
                take_batches(&resumed, 1);
                expect_same_batch(&self, steady, &resumed);
            }
            assert_string_equal(state_of(&resumed), state_of(steady));
        }
        close_reader(&resumed);
        stop(&self);
    }
}

static void set_epoch_arrives_where_iterating_does(void **state) {
    (void)state;
    job self;
    for (int trial = 0; trial < TRIALS / 2; trial++) {
        start_trial(&self, trial);
        int rank = (int)from(&self, 0, self.world - 1);
        reader *steady = &self.ranks[rank];
        reader leaping;
        open_reader(&leaping, self.rows, options_of_rank(&self, rank));
        for (int epoch = 0; epoch < 6; epoch++) {
            set_epoch(&leaping, epoch + 2);
            set_epoch(&leaping, epoch);
            assert_string_equal(state_of(&leaping), state_of(steady));
            begin_epoch(steady);
            for (begin_epoch(&leaping); take_batch(steady);) {
                take_batches(&leaping, 1);
                expect_same_batch(&self, steady, &leaping);
                REQUIRE(&self, steady->task.epoch == epoch);
            }
            REQUIRE(&self, !take_batch(&leaping));
        }
        close_reader(&leaping);
        stop(&self);
    }
}

static void the_length_counts_the_epochs_steps_with_those_before_a_resume(void **state) {
    (void)state;
    job self;
    for (int trial = 0; trial < TRIALS / 2; trial++) {
        start_trial(&self, trial);
        for (int epoch = 0; epoch < 2; epoch++) {
            int64_t length = length_of(self.ranks);
            int64_t steps = length ? from(&self, 0, length - 1) : 0;
            if (steps) begin_epoch(self.ranks);
            take_batches(self.ranks, steps);
            REQUIRE(&self, length_of(self.ranks) == length);
            restart(&self, choose_world(&self));
            length = length_of(&self.ranks[self.world - 1]);
            for (begin_all(&self); step_all(&self);) steps++;
            REQUIRE(&self, steps == length);
            int64_t wanted = self.options.batches_per_epoch;
            REQUIRE(&self, !wanted || steps == wanted);
        }
        stop(&self);
    }
}

static void a_peek_on_one_rank_does_no_harm(void **state) {
    (void)state;
    job self;
    for (int trial = 0; trial < TRIALS / 4; trial++) {
        start_trial(&self, trial);
        reader twin;
        open_reader(&twin, self.rows, options_of_rank(&self, 0));
        for (int epoch = 0; epoch < 3; epoch++) {
            int64_t length = length_of(&twin);
            if (length) begin_epoch(self.ranks);
            if (length) take_batches(self.ranks, from(&self, 0, length - 1));
            begin_epoch(&twin);
            for (begin_all(&self); step_all(&self); expect_one_state(&self)) {
                take_batches(&twin, 1);
                expect_same_batch(&self, self.ranks, &twin);
            }
            REQUIRE(&self, !take_batch(&twin));
        }
        close_reader(&twin);
        stop(&self);
    }
}

static void expect_even_shares(job *self) {
    int64_t batch_size = self->options.batch_size;
    int64_t left_out = batch_size == 1 || self->rows < self->world ? self->rows % self->world : 0;
    int64_t per_step = batch_size * self->world;
    assert_int_equal(length_of(self->ranks), (self->rows - left_out + per_step - 1) / per_step);
    int64_t next = 0;
    for (reader *rank = self->ranks; rank < self->ranks + self->world; rank++) {
        int64_t seen[MOST_ROWS];
        int64_t count = read_epoch(rank, seen, MOST_ROWS);
        assert_in_range(count, self->rows / self->world, self->rows / self->world + 1);
        for (int64_t i = 0; i < count; i++) assert_int_equal(seen[i], next + i);
        assert_int_equal(rank->plan->warning.size > 0, left_out > 0);
        next += count;
    }
    assert_int_equal(next, self->rows - left_out);
}

static void ranks_own_contiguous_spans_and_lose_rows_only_where_they_must(void **state) {
    (void)state;
    job self = {0};
    for (self.rows = 0; self.rows < 60; self.rows++)
        for (int world = 1; world <= MOST_RANKS; world++)
            for (self.options.batch_size = 1; self.options.batch_size < 7;
                 self.options.batch_size++) {
                start(&self, world);
                expect_even_shares(&self);
                stop(&self);
            }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_row_comes_once_through_any_chain_of_world_sizes),
        cmocka_unit_test(a_resume_at_each_step_changes_no_batch),
        cmocka_unit_test(set_epoch_arrives_where_iterating_does),
        cmocka_unit_test(the_length_counts_the_epochs_steps_with_those_before_a_resume),
        cmocka_unit_test(a_peek_on_one_rank_does_no_harm),
        cmocka_unit_test(ranks_own_contiguous_spans_and_lose_rows_only_where_they_must),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
