#include "order/sequence.h"

#include "order/bucket_sort.h"

#include <stdlib.h>

enum {
    NONE = -1,
};

hr_status hr_sequence_init(hr_sequence *sequence, const hr_order *order, uint64_t seed,
                           hr_error *err) {
    *sequence = (hr_sequence){.order = order, .seed = seed, .pass = NONE, .spans = 1};
    if (!order->block_starts) return HR_OK;
    sequence->blocks = calloc((size_t)order->n_blocks + 1, sizeof *sequence->blocks);
    return sequence->blocks ? HR_OK : hr_fail_memory(err, "the order of the blocks");
}

void hr_sequence_free(hr_sequence *sequence) {
    free(sequence->blocks);
    sequence->blocks = NULL;
}

static void select_pass(hr_sequence *self, int64_t pass) {
    if (pass == self->pass) return;
    const hr_order_options *options = &self->order->options;
    int64_t count = options->block_rows ? options->rows / options->block_rows : options->rows;
    hr_permutation_init(&self->whole, count, hr_pass_key(self->seed, pass, HR_FOR_SHUFFLE));
    self->short_block =
        (int64_t)(hr_pass_key(self->seed, pass, HR_FOR_SHORT_BLOCK) % (uint64_t)(count + 1));
    if (self->blocks)
        hr_blocks_shuffle(self->order, hr_pass_key(self->seed, pass, HR_FOR_SHUFFLE), self->blocks);
    self->pass = pass;
    self->window = NONE;
}

void hr_sequence_set_ranks(hr_sequence *sequence, int64_t world, int64_t batch_size) {
    const hr_order *order = sequence->order;
    /* With buckets, ranks do not get contiguous spans. Rolled-over rows are read in a later pass,
     * when the world size of their own pass is not known any more. */
    if (!order->block_starts || order->values.lengths || order->options.last_batch == HR_ROLL_OVER)
        return;
    int64_t partitioned = order->options.rows;
    if (order->options.last_batch == HR_DROP_LAST_BATCH)
        partitioned -= partitioned % (world * batch_size);
    if (world != sequence->spans || partitioned != sequence->partitioned) sequence->window = NONE;
    sequence->spans = world;
    sequence->partitioned = partitioned;
}

/* The span of the rank that has this position. The spans are those of a partition, except that the
 * last one also includes the dropped rows. */
static hr_slice span_of(const hr_sequence *self, int64_t position) {
    const hr_order_options *options = &self->order->options;
    int64_t per_rank = self->partitioned / self->spans;
    int64_t remainder = self->partitioned % self->spans;
    if (per_rank == 0) return (hr_slice){0, options->rows};
    int64_t rank = position < remainder * (per_rank + 1) ? position / (per_rank + 1)
                                                         : (position - remainder) / per_rank;
    if (rank >= self->spans) rank = self->spans - 1;
    int64_t first = rank * per_rank + (rank < remainder ? rank : remainder);
    return (hr_slice){first, rank == self->spans - 1 ? options->rows - first
                                                     : per_rank + (rank < remainder)};
}

static void enter_window(hr_sequence *self, int64_t position) {
    int64_t size = self->order->options.window_rows;
    hr_slice span = span_of(self, position);
    self->window = position - (position - span.first) % size;
    int64_t left = span.first + span.count - self->window;
    uint64_t key = hr_pass_key(self->seed, self->pass, HR_FOR_WINDOWS);
    key = hr_random(key, (uint64_t)(self->window / size));
    hr_permutation_init(&self->within, left < size ? left : size, key ^ (uint64_t)span.first);
}

static bool is_in_window(const hr_sequence *self, int64_t position) {
    return self->window != NONE && (uint64_t)(position - self->window) < self->within.count;
}

static void mix_within_windows(hr_sequence *self, int64_t *positions, size_t n) {
    for (size_t run; n; n -= run, positions += run) {
        if (!is_in_window(self, *positions)) enter_window(self, *positions);
        for (run = 0; run < n && is_in_window(self, positions[run]); run++)
            positions[run] -= self->window;
        hr_permutation_apply(&self->within, positions, run);
        for (size_t i = 0; i < run; i++) positions[i] += self->window;
    }
}

static int64_t row_in_equal_blocks(const hr_sequence *self, int64_t position) {
    const hr_order_options *options = &self->order->options;
    int64_t size = options->block_rows;
    int64_t short_rows = options->rows % size;
    int64_t into_short = position - self->short_block * size;
    if (into_short >= 0 && into_short < short_rows) return options->rows - short_rows + into_short;
    if (into_short >= 0) position -= short_rows;
    int64_t block = position / size;
    hr_permutation_apply(&self->whole, &block, 1);
    return block * size + position % size;
}

/* Returns the first row whose cumulative weight reaches a random point in (0, sum]. That is never a
 * row with zero weight. */
static int64_t draw(const hr_order *order, uint64_t random) {
    int64_t last = order->options.rows - 1;
    return hr_row_at_weight(order, 0, last, hr_fraction(random) * order->values.cumulative[last]);
}

static void apply_in_pass(hr_sequence *self, int64_t pass, int64_t *positions, size_t n) {
    const hr_order *order = self->order;
    if (order->values.cumulative) {
        uint64_t key = hr_pass_key(self->seed, pass, HR_FOR_DRAWS);
        if (self->blocks) select_pass(self, pass);
        for (size_t i = 0; i < n; i++)
            positions[i] = self->blocks ? hr_blocks_draw(order, self->blocks, positions[i], key)
                                        : draw(order, hr_random(key, (uint64_t)positions[i]));
    } else if (order->options.block_rows || self->blocks) {
        select_pass(self, pass);
        if (order->options.window_rows) mix_within_windows(self, positions, n);
        if (!order->options.block_rows)
            hr_blocks_find_rows(order, self->blocks, positions, n);
        else
            for (size_t i = 0; i < n; i++) positions[i] = row_in_equal_blocks(self, positions[i]);
    } else if (order->options.shuffle) {
        select_pass(self, pass);
        hr_permutation_apply(&self->whole, positions, n);
    }
}

void hr_sequence_apply(hr_sequence *sequence, int64_t pass, int64_t *positions, size_t n) {
    int64_t rows = sequence->order->options.rows;
    for (size_t done = 0, run; done < n; done += run) {
        int64_t back = positions[done] < 0 ? (rows - 1 - positions[done]) / rows : 0;
        positions[done] += back * rows;
        run = 1;
        while (!back && done + run < n && positions[done + run] >= 0) run++;
        apply_in_pass(sequence, pass - back, positions + done, run);
    }
}

int64_t hr_sequence_end_of_rows(hr_sequence *sequence, int64_t pass, int64_t position,
                                int64_t later) {
    const hr_order_options *options = &sequence->order->options;
    int64_t window = 1;
    if (options->shuffle && !options->block_rows && !sequence->blocks) return position + 1;
    if (options->block_rows && later >= options->block_rows) later = options->block_rows - 1;
    if (options->window_rows) {
        select_pass(sequence, pass);
        mix_within_windows(sequence, &position, 1);
        window = options->window_rows;
    }
    int64_t end = (position + later) / window * window + window;
    return end < options->rows ? end : options->rows;
}
