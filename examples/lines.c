/* Loads the lines of a text file in shuffled batches, through worker processes.
 *
 *     cc lines.c $(pkg-config --cflags --libs headrace) -o lines
 *     ./lines FILE
 */
#include <headrace/headrace.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    NUMBER,
    TEXT,
};

typedef struct lines {
    FILE *file;   /* each worker gets an offset of its own in it */
    long *starts; /* of each line, and then the end of the last */
    int64_t count;
} lines;

static int find_lines(lines *text) {
    size_t capacity = 0;
    for (int before = '\n';;) {
        long offset = before == '\n' ? ftell(text->file) : 0;
        int now = getc(text->file);
        if ((size_t)text->count + 1 >= capacity) {
            long *grown = realloc(text->starts, (capacity = 2 * capacity + 1024) * sizeof *grown);
            if (!grown) return -1;
            text->starts = grown;
        }
        if (now == EOF) break;
        if (before == '\n') text->starts[text->count++] = offset;
        before = now;
    }
    if (ferror(text->file)) return -1;
    text->starts[text->count] = ftell(text->file);
    return 0;
}

static hr_status read_line(void *state, int64_t index, hr_row *row, hr_error *err) {
    const lines *text = state;
    *(int64_t *)hr_row_values(row, NUMBER) = index + 1;
    if (fseek(text->file, text->starts[index], SEEK_SET) != 0)
        return hr_fail(err, HR_DATA, "cannot seek to line %" PRId64, index + 1);
    hr_status status = HR_OK;
    char piece[4096];
    for (size_t left = (size_t)(text->starts[index + 1] - text->starts[index]);
         status == HR_OK && left;) {
        size_t size = left < sizeof piece ? left : sizeof piece;
        if (fread(piece, 1, size, text->file) != size)
            return hr_fail(err, HR_DATA, "the file has shrunk");
        status = hr_row_append(row, TEXT, piece, size, err);
        left -= size;
    }
    return status;
}

static void warn(void *context, const hr_event *event) {
    fprintf(context, "warning: %s\n", event->message);
}

static hr_status take_epoch(hr_iter *iter, hr_error *err) {
    int64_t batches = 0;
    int64_t rows = 0;
    int64_t bytes = 0;
    hr_batch *batch;
    hr_status status;
    while ((status = hr_iter_next(iter, -1, &batch, err)) == HR_OK) {
        const int64_t *numbers = hr_batch_values(batch, NUMBER);
        if (batches++ == 0) printf("the first batch starts with line %" PRId64 "\n", numbers[0]);
        rows += hr_batch_rows(batch);
        bytes += hr_batch_offsets(batch, TEXT)[hr_batch_rows(batch)];
        hr_batch_release(batch);
    }
    if (status != HR_END) return status;
    printf("%" PRId64 " lines, %" PRId64 " bytes, %" PRId64 " batches\n", rows, bytes, batches);
    return HR_OK;
}

static hr_status load(lines *text, hr_error *err) {
    const hr_column columns[] = {
        [NUMBER] = {"number", HR_INT64, 0},
        [TEXT] = {"text", HR_BYTES, 0},
    };
    hr_callbacks callbacks = {
        .struct_size = sizeof callbacks,
        .rows = text->count,
        .columns = columns,
        .n_columns = 2,
        .context = text,
        .read = read_line,
    };
    hr_loader_options options = {
        .struct_size = sizeof options,
        .batch_size = 8,
        .flags = HR_SHUFFLE,
        .seed = 7,
        .workers = 2,
        .on_event = warn,
        .event_context = stderr,
    };
    hr_source *source = NULL;
    hr_loader *loader = NULL;
    hr_iter *iter = NULL;
    hr_status status = hr_source_from_callbacks(&callbacks, &source, err);
    if (status == HR_OK) status = hr_loader_new(source, &options, &loader, err);
    if (status == HR_OK) status = hr_loader_iter(loader, &iter, err);
    if (status == HR_OK) status = take_epoch(iter, err);
    hr_iter_release(iter);
    hr_loader_release(loader);
    hr_source_release(source);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s FILE\n", argv[0]);
        return 2;
    }
    lines text = {.file = fopen(argv[1], "rb")};
    hr_error err;
    int code = 1;
    if (!text.file || find_lines(&text) != 0)
        perror(argv[1]);
    else if (load(&text, &err) != HR_OK)
        fprintf(stderr, "%s: %s\n", argv[1], err.message);
    else
        code = 0;
    if (text.file) fclose(text.file);
    free(text.starts);
    return code;
}
