/* Loads a folder of images as a training loop would: shuffled, cropped, flipped and normalised.
 *
 *     cc images.c $(pkg-config --cflags --libs headrace) -o images
 *     ./images FOLDER
 */
#include <headrace/headrace.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SIDE = 224,
    PLANE = SIDE * SIDE,
    CHANNELS = 3,
};

static void warn(void *context, const hr_event *event) {
    fprintf(context, "warning: %s\n", event->message);
}

static void describe_first(const hr_batch *batch, char *const *classes) {
    const float *pixels = hr_batch_values(batch, HR_FOLDER_IMAGE); /* [rows][3][SIDE][SIDE] */
    const int64_t *labels = hr_batch_values(batch, HR_FOLDER_LABEL);
    printf("the first image is of %s, and its channels average",
           labels[0] < 0 ? "no class" : classes[labels[0]]);
    for (int channel = 0; channel < CHANNELS; channel++, pixels += PLANE) {
        double sum = 0;
        for (int i = 0; i < PLANE; i++) sum += pixels[i];
        printf(" %.2f", sum / PLANE);
    }
    printf("\n");
}

static hr_status take_epoch(hr_iter *iter, char *const *classes, hr_error *err) {
    int64_t batches = 0;
    int64_t rows = 0;
    hr_batch *batch;
    hr_status status;
    while ((status = hr_iter_next(iter, -1, &batch, err)) == HR_OK) {
        if (batches++ == 0) describe_first(batch, classes);
        rows += hr_batch_rows(batch);
        hr_batch_release(batch);
    }
    if (status != HR_END) return status;
    printf("%" PRId64 " images, %" PRId64 " batches\n", rows, batches);
    return HR_OK;
}

static hr_status load(const char *folder, hr_error *err) {
    const hr_image_options image = {
        .struct_size = sizeof image,
        .height = SIDE,
        .width = SIDE,
        .crop = HR_RANDOM_CROP,
        .flags = HR_IMAGE_FLIP,
        .type = HR_FLOAT32,
        .mean = {0.485F, 0.456F, 0.406F},
        .std = {0.229F, 0.224F, 0.225F},
    };
    const hr_field_options field = {.struct_size = sizeof field, .path = "image", .image = &image};
    const hr_table_options batching = {
        .struct_size = sizeof batching,
        .fields = (const hr_field_options *[]){&field},
        .n_fields = 1,
    };
    const hr_loader_options options = {
        .struct_size = sizeof options,
        .batch_size = 64,
        .flags = HR_SHUFFLE | HR_THREADS | HR_SKIP_ERRORS,
        .seed = 7,
        .workers = 2,
        .on_event = warn,
        .event_context = stderr,
    };
    struct ArrowArrayStream stream;
    char **classes;
    hr_table *table = NULL;
    hr_source *source = NULL;
    hr_loader *loader = NULL;
    hr_iter *iter = NULL;
    hr_status status = hr_image_folder_read(folder, &stream, &classes, err);
    if (status == HR_OK) status = hr_table_from_stream(&stream, &table, err);
    if (status == HR_OK) status = hr_source_from_table(table, &batching, &source, err);
    if (status == HR_OK) status = hr_loader_new(source, &options, &loader, err);
    if (status == HR_OK) status = hr_loader_iter(loader, &iter, err);
    if (status == HR_OK) status = take_epoch(iter, classes, err);
    hr_iter_release(iter);
    hr_loader_release(loader);
    hr_source_release(source);
    hr_table_release(table);
    free((void *)classes);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s FOLDER\n", argv[0]);
        return 2;
    }
    hr_error err;
    if (load(argv[1], &err) == HR_OK) return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
