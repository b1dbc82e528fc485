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
        if (one_in(self, 4)) options->weights = self->weights;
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

static bool keeps_last(const job *self) {
    return !(self->options.flags & (HR_DROP_LAST | HR_ROLLOVER));
}

static int64_t rows_of_a_step(const job *self, int world) {
    return world * self->options.batch_size;
}

static bool can_run_on(const job *self, int world) {
    return !self->options.batches_per_epoch || !(self->options.flags & HR_DROP_LAST) ||
           self->rows >= rows_of_a_step(self, world);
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

static void choose_other_batches(job *self) {
    hr_loader_options *options = &self->options;
    options->batch_size = from(self, 1, one_in(self, 2) ? 3 : 17);
    if (!can_run_on(self, 1)) options->batch_size = self->rows;
    if (options->lengths && one_in(self, 4)) options->bucket_rows = from(self, 0, 60);
    if (options->lengths && keeps_last(self))
        options->max_tokens = one_in(self, 2) ? from(self, 1, 80) : 0;
}

/* On any number of ranks, and perhaps with other batches. */
static void restart(job *self) {
    char state[4096];
    assert_true(snprintf(state, sizeof state, "%s", state_of(self->ranks)) < (int)sizeof state);
    stop(self);
    bool has_other_batches = one_in(self, 2);
    if (has_other_batches) choose_other_batches(self);
    start(self, choose_world(self));
    for (int rank = 0; rank < self->world; rank++) load_state(&self->ranks[rank], state);
    if (!has_other_batches || strstr(state, "stages"))
        assert_string_equal(state_of(self->ranks), state);
}

static void set_all(job *self, int64_t epoch) {
    for (int rank = 0; rank < self->world; rank++) set_epoch(&self->ranks[rank], epoch);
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

/* The rows that the passes so far have called for, and that have not come. */
typedef struct account {
    int64_t pass;
    int64_t steps;
    int owed[MOST_ROWS];
    int64_t largest_step; /* since the last step, and with it */
} account;

static void open_lap(job *self, account *book) {
    const hr_loader_options *options = &self->options;
    int64_t drawn[MOST_ROWS];
    reader plain;
    hr_loader_options drawing = {.seed = options->seed, .batch_size = MOST_ROWS};
    if (options->weights) {
        drawing.flags = options->flags & HR_SHUFFLE;
        drawing.weights = options->weights;
        drawing.block_starts = options->block_starts;
        drawing.n_blocks = options->n_blocks;
        drawing.window_rows = options->window_rows;
    }
    open_reader(&plain, self->rows, drawing);
    set_epoch(&plain, book->pass);
    for (int64_t i = read_epoch(&plain, drawn, MOST_ROWS); i--;) book->owed[drawn[i]]++;
    close_reader(&plain);
}

static int64_t count_owed(const job *self, const account *book) {
    int64_t count = 0;
    for (int64_t row = 0; row < self->rows; row++) count += book->owed[row];
    return count;
}

static void close_lap(job *self, account *book) {
    REQUIRE(self, count_owed(self, book) < (keeps_last(self) ? 1 : book->largest_step));
    if (!(self->options.flags & HR_ROLLOVER)) memset(book->owed, 0, sizeof book->owed);
    book->pass++;
}

static void note_the_job(const job *self, account *book) {
    int64_t step_rows = rows_of_a_step(self, self->world);
    if (step_rows > book->largest_step) book->largest_step = step_rows;
}

static void enter_step(job *self, account *book) {
    note_the_job(self, book);
    /* The seed of a task's rows tells its pass. */
    while (self->ranks->task.seed != hr_pass_key(self->options.seed, book->pass, HR_FOR_ROWS)) {
        REQUIRE(self, book->pass < 1000000);
        close_lap(self, book);
        open_lap(self, book);
    }
    for (const reader *rank = self->ranks; rank < self->ranks + self->world; rank++) {
        /* Only a rank for which no row is left gets one that has come before. */
        if (count_owed(self, book) == 0) {
            REQUIRE(self, keeps_last(self) && rank != self->ranks && rank->count == 1);
            REQUIRE(self, rank->plan->warning.size > 0);
            continue;
        }
        for (int64_t i = 0; i < rank->count; i++) REQUIRE(self, book->owed[rank->rows[i]]-- > 0);
    }
    book->largest_step = 0;
    note_the_job(self, book);
}

/* Steps until the epoch ends, the job is restarted, or the loop breaks. Returns the next epoch. */
static int64_t run_a_while(job *self, account *book, int64_t epoch, int steps_in_a_run) {
    begin_all(self);
    for (int64_t steps = 1;; steps++) {
        note_the_job(self, book);
        if (!step_all(self)) return epoch + 1;
        enter_step(self, book);
        book->steps++;
        /* With batches_per_epoch, even an epoch that ends in a break loses nothing. */
        bool breaks = self->options.batches_per_epoch && steps > 1 && one_in(self, 6);
        if (one_in(self, steps_in_a_run + 1)) {
            expect_one_state(self);
            restart(self);
            if (!breaks) return self->ranks->schedule.start.epoch;
            set_all(self, epoch + 1);
        }
        if (breaks) return epoch + 1;
    }
}

static void each_row_comes_once_through_any_chain_of_world_and_batch_sizes(void **state) {
    (void)state;
    job self;
    int64_t steps = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        start_trial(&self, trial);
        account book = {0};
        open_lap(&self, &book);
        int steps_in_a_run = (int)from(&self, 1, 12);
        for (int64_t run = 0, epoch = 0; run < 50 && book.steps < 40; run++) {
            if (one_in(&self, 2)) set_all(&self, epoch); /* as a framework does */
            epoch = run_a_while(&self, &book, epoch, steps_in_a_run);
        }
        steps += book.steps;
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
            restart(&self);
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
            for (int64_t peeks = length ? from(&self, 1, 2) : 0; peeks--;) {
                begin_epoch(self.ranks);
                take_batches(self.ranks, from(&self, 0, 1));
                /* An epoch of one batch is over after a peek, unless it is chosen again. */
                if (length == 1) set_epoch(self.ranks, epoch);
            }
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

static void a_peek_at_a_loaded_position_does_no_harm(void **state) {
    (void)state;
    job self;
    for (int trial = 0; trial < TRIALS / 2; trial++) {
        start_trial(&self, trial);
        int64_t length = length_of(self.ranks);
        int64_t steps = length > 1 ? length - from(&self, 1, length > 2 ? 2 : 1) : 0;
        begin_epoch(self.ranks);
        take_batches(self.ranks, steps);
        if (steps) restart(&self);
        length = length_of(self.ranks);
        if (steps && length > steps) {
            begin_epoch(self.ranks);
            take_batches(self.ranks, 1);
            REQUIRE(&self, length_of(self.ranks) == length);
            if (length - steps == 1 || one_in(&self, 2)) set_all(&self, 0);
            for (begin_all(&self); step_all(&self); expect_one_state(&self)) steps++;
            REQUIRE(&self, steps == length);
        }
        stop(&self);
    }
}

/* Whether the loop leaves after two batches, or after as many as there are. */
static void a_loop_that_never_asks_for_the_end_moves_on(void **state) {
    (void)state;
    job self;
    for (int trial = 0; trial < TRIALS / 2; trial++) {
        start_trial(&self, trial);
        reader twin;
        open_reader(&twin, self.rows, options_of_rank(&self, 0));
        for (int epoch = 0; epoch < 4; epoch++) {
            set_epoch(&twin, epoch);
            int64_t length = length_of(&twin);
            int64_t steps = length > 2 && one_in(&self, 2) ? from(&self, 2, length) : length;
            begin_epoch(&twin);
            for (begin_epoch(self.ranks); steps--;) {
                take_batches(self.ranks, 1);
                take_batches(&twin, 1);
                expect_same_batch(&self, self.ranks, &twin);
                REQUIRE(&self, self.ranks->task.epoch == epoch);
            }
        }
        close_reader(&twin);
        stop(&self);
    }
}

static void set_epoch_counts_from_a_loaded_position(void **state) {
    (void)state;
    job self;
    for (int trial = 0; trial < TRIALS / 2; trial++) {
        start_trial(&self, trial);
        for (int run = 0; run < 3; run++) {
            begin_epoch(self.ranks);
            for (int64_t steps = from(&self, 0, 12); steps-- && take_batch(self.ranks);) {
            }
            restart(&self);
        }
        reader *steady = self.ranks;
        reader leaping;
        open_reader(&leaping, self.rows, options_of_rank(&self, 0));
        load_state(&leaping, state_of(steady));
        int64_t epoch = steady->schedule.start.epoch;
        for (int64_t last = epoch + 5; epoch < last; epoch++) {
            if (steady->schedule.start.batches == 0) {
                set_epoch(&leaping, one_in(&self, 2) ? 0 : epoch + 2);
                set_epoch(&leaping, epoch);
                assert_string_equal(state_of(&leaping), state_of(steady));
            }
            for (begin_epoch(steady); take_batch(steady);) {
            }
        }
        close_reader(&leaping);
        stop(&self);
    }
}

static void expect_even_shares(job *self) {
    int64_t batch_size = self->options.batch_size;
    int64_t leftover = batch_size == 1 || self->rows < self->world ? self->rows % self->world : 0;
    int64_t per_step = batch_size * self->world;
    assert_int_equal(length_of(self->ranks), (self->rows + per_step - 1) / per_step);
    int64_t next = 0;
    for (int rank = 0; rank < self->world; rank++) {
        int64_t seen[MOST_ROWS];
        int64_t count = read_epoch(&self->ranks[rank], seen, MOST_ROWS);
        assert_in_range(count, self->rows / self->world, self->rows / self->world + 1);
        if (leftover) assert_int_equal(seen[--count], (self->rows - leftover + rank) % self->rows);
        for (int64_t i = 0; i < count; i++) assert_int_equal(seen[i], next + i);
        assert_int_equal(self->ranks[rank].plan->warning.size > 0, leftover > 0);
        next += count;
    }
    assert_int_equal(next, self->rows - leftover);
}

static void ranks_own_contiguous_spans_and_repeat_rows_only_where_they_must(void **state) {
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
        cmocka_unit_test(each_row_comes_once_through_any_chain_of_world_and_batch_sizes),
        cmocka_unit_test(a_resume_at_each_step_changes_no_batch),
        cmocka_unit_test(set_epoch_arrives_where_iterating_does),
        cmocka_unit_test(the_length_counts_the_epochs_steps_with_those_before_a_resume),
        cmocka_unit_test(a_peek_on_one_rank_does_no_harm),
        cmocka_unit_test(a_peek_at_a_loaded_position_does_no_harm),
        cmocka_unit_test(a_loop_that_never_asks_for_the_end_moves_on),
        cmocka_unit_test(set_epoch_counts_from_a_loaded_position),
        cmocka_unit_test(ranks_own_contiguous_spans_and_repeat_rows_only_where_they_must),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
