# Each folder uses only the folders before it.
sources = []
foreach folder : [
  'base', 'os', 'order', 'batch', 'pool', 'table', 'tokens', 'codecs', 'images', 'fields',
  'formats', 'loader', 'host',
]
  subdir(folder)
endforeach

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
  'ZSTD': dependency('libzstd', required: get_option('zstd')),
  'BLOSC': dependency('blosc', version: '>=1.21', required: get_option('blosc')),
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
if codecs['PNG'].found()
  system += dependency('zlib') # which libpng needs too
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
