sources += files(
  'exif.c',
  'filters.c',
  'inflate.c',
  'jpeg.c',
  'jpeg_markers.c',
  'libraries.c',
  'picture.c',
  'pixels.c',
  'png.c',
  'png_chunks.c',
)
