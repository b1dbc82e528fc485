fs = import('fs')
cmocka = dependency('cmocka')
libm = meson.get_compiler('c').find_library('m', required: false)
support = static_library(
  'support',
  'arrays.c',
  'lazy_loader.c',
  'lazy_reader.c',
  'matrices.c',
  'reader.c',
  'support.c',
  dependencies: [engine, cmocka],
)

on_one_thread = [
  'order/order', 'order/sequence', 'order/order_format', 'order/order_properties', 'order/buckets',
  'order/state', 'base/copy', 'batch/convert',
]
foreach path : on_one_thread + [
  'loader/resume', 'loader/loader', 'batch/arrow', 'batch/memory', 'table/chunks',
  'pool/supervision', 'pool/soak', 'pool/stats', 'fields/table', 'os/probe', 'batch/metadata',
]
  name = fs.name(path)
  test(
    name,
    executable(
      'test_' + name,
      fs.parent(path) / 'test_' + name + '.c',
      link_with: support,
      dependencies: [engine, cmocka, libm],
    ),
    timeout: 180,
    suite: path in on_one_thread ? 'one-thread' : [],
    is_parallel: name not in ['supervision', 'soak'],
  )
endforeach

foreach name : ['table', 'sparse', 'state', 'json', 'parquet', 'tar', 'image_ops', 'tokens', 'mixture']
  test(
    name + '_fuzz',
    executable(
      'test_' + name + '_fuzz',
      'test_fuzz.c',
      '../fuzz/fuzz_' + name + '.c',
      c_args: '-DFINDINGS="@0@"'.format(meson.project_source_root() / 'tests/fuzz/findings'),
      link_with: support,
      dependencies: [engine, cmocka],
    ),
    timeout: 180,
  )
endforeach

# The linker sends these calls through faults.c, which can make any one of them fail.
wrapped = []
foreach name : [
  'calloc', 'fcntl64', 'fork', 'fstat64', 'ftruncate64', 'madvise', 'malloc', 'memfd_create',
  'mmap64', 'opendir', 'pipe2', 'poll', 'posix_fallocate64', 'pthread_create', 'realloc',
  'recvmsg', 'sendmsg', 'socketpair', 'strdup',
]
  wrapped += '-Wl,--wrap=' + name
endforeach

foreach path : [
  'loader/faults', 'table/table_faults', 'formats/image_folder', 'fields/sparse', 'fields/ranks',
  'loader/mixture', 'loader/chunk_plan', 'formats/json', 'table/lazy', 'table/lazy_categories',
  'table/lazy_failures', 'table/lazy_prefetch', 'fields/categories', 'formats/parquet_footer',
  'formats/tar', 'os/mapped_file', 'table/row_file', 'images/processor', 'tokens/pack',
]
  name = fs.name(path)
  test(
    name,
    executable(
      'test_' + name,
      fs.parent(path) / 'test_' + name + '.c',
      'faults.c',
      link_with: support,
      link_args: wrapped,
      dependencies: [engine, cmocka, libm],
    ),
    timeout: 300,
  )
endforeach

test(
  'no_codecs',
  executable(
    'test_no_codecs',
    'codecs/test_no_codecs.c',
    '../../src/codecs/filters.c',
    '../../src/codecs/picture.c',
    link_with: support,
    dependencies: [engine, cmocka],
  ),
  suite: 'one-thread',
)

if codecs['JPEG'].found() and codecs['PNG'].found()
  test(
    'image',
    executable(
      'test_image',
      'fields/test_image.c',
      'faults.c',
      'pictures.c',
      link_with: support,
      link_args: wrapped,
      dependencies: [engine, cmocka],
    ),
  )
  foreach name : ['codecs', 'image']
    test(
      name + '_fuzz',
      executable(
        'test_' + name + '_fuzz',
        'test_fuzz.c',
        'pictures.c',
        '../fuzz/fuzz_' + name + '.c',
        c_args: [
          '-DFINDINGS="@0@"'.format(meson.project_source_root() / 'tests/fuzz/findings'),
          '-DINPUTS=1000',
        ],
        link_with: support,
        dependencies: [engine, cmocka],
      ),
      timeout: 180,
      suite: 'one-thread',
    )
  endforeach
endif

if codecs['ZLIB'].found() and codecs['ZSTD'].found() and codecs['BLOSC'].found()
  test(
    'stored',
    executable(
      'test_stored',
      'formats/test_stored.c',
      'faults.c',
      link_with: support,
      link_args: wrapped,
      dependencies: [engine, cmocka],
    ),
    suite: 'one-thread',
  )
  test(
    'stored_fuzz',
    executable(
      'test_stored_fuzz',
      'test_fuzz.c',
      '../fuzz/fuzz_stored.c',
      c_args: '-DFINDINGS="@0@"'.format(meson.project_source_root() / 'tests/fuzz/findings'),
      link_with: support,
      dependencies: [engine, cmocka],
    ),
    suite: 'one-thread',
  )
endif
