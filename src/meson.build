sources = files(
  'base/bytes.c',
  'base/copy.c',
  'base/copy_avx2.c',
  'base/cpu.c',
  'base/error.c',
  'base/options.c',
  'base/version.c',
  'os/channel.c',
  'os/clock.c',
  'os/files.c',
  'os/fork.c',
  'os/mappings.c',
  'os/memory.c',
  'os/probe.c',
  'os/process.c',
  'os/signal_probe.c',
  'os/signals.c',
  'os/buffer_cache.c',
  'os/usage.c',
  'os/whole_file.c',
  'order/blocks.c',
  'order/bucket.c',
  'order/cursor.c',
  'order/partition.c',
  'order/order.c',
  'order/permutation.c',
  'order/sequence.c',
  'order/state.c',
  'order/ranges.c',
  'batch/batch.c',
  'batch/export.c',
  'batch/slab_pool.c',
  'batch/schema.c',
  'batch/slab.c',
  'batch/stopwatch.c',
  'batch/task.c',
  'batch/types.c',
  'batch/writer.c',
  'pool/task_table.c',
  'pool/deadlock.c',
  'pool/resources.c',
  'pool/dispatch.c',
  'pool/job.c',
  'pool/launcher.c',
  'pool/statistics.c',
  'pool/lock_record.c',
  'pool/lost_locks.c',
  'pool/health_check.c',
  'pool/pool.c',
  'pool/validation.c',
  'pool/queue.c',
  'pool/recover.c',
  'pool/replace.c',
  'pool/worker_slot.c',
  'pool/shutdown.c',
  'pool/source.c',
  'pool/stream.c',
  'pool/watch.c',
  'pool/worker.c',
  'table/array.c',
  'table/builder.c',
  'table/chunk.c',
  'table/table.c',
  'table/type.c',
  'codecs/exif.c',
  'codecs/inflate.c',
  'codecs/jpeg.c',
  'codecs/libraries.c',
  'codecs/picture.c',
  'codecs/pixels.c',
  'codecs/png.c',
  'fields/categories.c',
  'fields/columns.c',
  'fields/convert.c',
  'fields/field_options.c',
  'fields/filter.c',
  'fields/framing.c',
  'fields/gather.c',
  'fields/image.c',
  'fields/image_plan.c',
  'fields/image_step.c',
  'fields/leaves.c',
  'fields/log1p.c',
  'fields/pad.c',
  'fields/pixel_kernels.c',
  'fields/pixel_kernels_avx2.c',
  'fields/runs.c',
  'fields/sparse.c',
  'fields/sparse_row.c',
  'fields/stack.c',
  'fields/steps.c',
  'fields/table_source.c',
  'fields/vocabulary.c',
  'formats/coo.c',
  'formats/csr.c',
  'formats/dense.c',
  'formats/image_folder.c',
  'formats/image_listing.c',
  'formats/json_chunk.c',
  'formats/json_scanner.c',
  'formats/json_shape.c',
  'formats/json_metadata_scan.c',
  'formats/places.c',
  'formats/sparse.c',
  'formats/stored.c',
  'loader/advice.c',
  'loader/callbacks.c',
  'loader/iter.c',
  'loader/loader.c',
  'loader/plan_chunks.c',
  'loader/plan_order.c',
  'loader/plan_stream.c',
  'loader/schedule.c',
)

public_headers = include_directories('../include')
all_headers = [public_headers, include_directories('.')]
system = [dependency('threads')]
foreach name : ['m', 'rt']
  system += meson.get_compiler('c').find_library(name, required: false)
endforeach
defines = ['-DHR_VERSION="@0@"'.format(meson.project_version())]

codecs = {
  'JPEG': dependency('libjpeg', version: '>=1.5', required: get_option('jpeg')),
  'PNG': dependency('libpng', version: '>=1.6', required: get_option('png')),
  'LIBDEFLATE': dependency('libdeflate', required: get_option('libdeflate')),
  'ZLIB': dependency('zlib', required: get_option('zlib')),
}
if codecs['JPEG'].found() and not meson.get_compiler('c').has_header_symbol(
  'jpeglib.h',
  'jpeg_crop_scanline', # which the original libjpeg lacks
  prefix: '#include <stdio.h>',
  dependencies: codecs['JPEG'],
  required: get_option('jpeg'),
)
  codecs += {'JPEG': dependency('', required: false)}
endif
foreach name, codec : codecs
  if codec.found()
    system += codec
    defines += '-DHR_HAVE_' + name
  endif
endforeach

# With every symbol hidden, for the extension and the tests, which also use the internal headers.
engine = declare_dependency(
  link_with: static_library(
    'engine',
    sources,
    c_args: defines,
    include_directories: all_headers,
    dependencies: system,
    gnu_symbol_visibility: 'hidden',
    pic: true,
    build_by_default: false,
  ),
  include_directories: all_headers,
  dependencies: system,
)

if get_option('library')
  libheadrace = library(
    'headrace',
    sources,
    c_args: [defines, '-DHR_API=__attribute__((visibility("default")))'],
    include_directories: all_headers,
    dependencies: system,
    gnu_symbol_visibility: 'hidden',
    version: meson.project_version(),
    install: true,
  )
  install_subdir('../include/headrace', install_dir: get_option('includedir'))
  import('pkgconfig').generate(
    libheadrace,
    description: 'A data loader for machine-learning training',
  )
endif
