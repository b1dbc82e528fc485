sources += files(
  'exif.c',
  'inflate.c',
  'jpeg.c',
  'libraries.c',
  'picture.c',
  'pixels.c',
  'png.c',
)
