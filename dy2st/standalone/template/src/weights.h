/* The weights file. It is a safetensors file whose header is known, but for the CRC-32 of the data. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DY_HEADER_BYTES = sizeof dy_header - 1, DY_CRC_DIGITS = 8, DY_READ_BYTES = 1 << 18 };

static u32 dy_crc_tables[8][256];

static void dy_make_crc_tables(void) {
  for (int byte = 0; byte < 256; byte++) {
    u32 crc = byte;
    for (int bit = 1; bit <= 64; bit++) {
      crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
      if (bit % 8 == 0) dy_crc_tables[bit / 8 - 1][byte] = crc;
    }
  }
}

/* zlib's, eight bytes at a time. */
static u32 dy_crc32(u32 crc, const u8 *data, i64 bytes) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, dy_make_crc_tables);
  crc = ~crc;
  for (u64 word; bytes >= 8; bytes -= 8, data += 8) {
    memcpy(&word, data, 8);
    word ^= crc;
    crc = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) crc ^= dy_crc_tables[7 - i][word >> 8 * i & 255];
  }
  while (bytes--) crc = crc >> 8 ^ dy_crc_tables[0][(crc ^ *data++) & 255];
  return ~crc;
}

/* Null, or what is wrong with the file. */
static const char *dy_check_and_read(FILE *file, void *const *weights) {
  char recorded[DY_CRC_DIGITS + 1] = "", found[DY_CRC_DIGITS + 1];
  for (i64 at = 0; at < DY_HEADER_BYTES; at++) {
    const int byte = getc(file);
    if (byte == EOF) return "it is truncated";
    if (at >= DY_CRC_AT && at < DY_CRC_AT + DY_CRC_DIGITS) recorded[at - DY_CRC_AT] = byte;
    else if (byte != (u8)dy_header[at]) return "it is damaged, or is not this model's weights file";
  }
  u32 crc = 0;
  for (int index = 0; index < DY_WEIGHTS; index++) {
    u8 *data = weights[index];
    for (i64 left = dy_weights[index].bytes, piece; left; left -= piece, data += piece) {
      piece = left < DY_READ_BYTES ? left : DY_READ_BYTES; /* which is then in cache for the sum */
      if ((i64)fread(data, 1, piece, file) != piece) return "it is truncated";
      crc = dy_crc32(crc, data, piece);
    }
  }
  if (getc(file) != EOF) return "it is longer than this model's weights";
  snprintf(found, sizeof found, "%08x", crc);
  return strcmp(recorded, found) ? "it is damaged: its checksum is wrong" : 0;
}

static int dy_read_weights(const char *path, void *const *weights, dy2st_error *error) {
  FILE *file = fopen(path, "rbe");
  const char *problem = file ? dy_check_and_read(file, weights) : 0;
  if (!file || ferror(file)) problem = strerror(errno);
  if (file) fclose(file);
  return problem ? dy2st_fail(error, DY2ST_BAD_FILE, "Cannot load %s: %s.", path, problem) : DY2ST_OK;
}

/* Whether all went to the disk. It closes the file. */
static int dy_write_and_close(int descriptor, void *const *weights) {
  FILE *file = fdopen(descriptor, "wb");
  if (!file) return close(descriptor), 0;
  u32 crc = 0;
  for (int index = 0; index < DY_WEIGHTS; index++) crc = dy_crc32(crc, weights[index], dy_weights[index].bytes);
  fwrite(dy_header, 1, DY_CRC_AT, file);
  fprintf(file, "%08x", crc);
  fwrite(dy_header + DY_CRC_AT + DY_CRC_DIGITS, 1, DY_HEADER_BYTES - DY_CRC_AT - DY_CRC_DIGITS, file);
  for (int index = 0; index < DY_WEIGHTS; index++) fwrite(weights[index], 1, dy_weights[index].bytes, file);
  const int is_whole = !fflush(file) && !ferror(file) && !fsync(descriptor), cause = errno;
  if (fclose(file)) return 0;
  errno = cause;
  return is_whole;
}

/* By way of a scratch file beside it. If `path` is a link, the file that it names is replaced. */
static int dy_write_weights(const char *path, void *const *weights, dy2st_error *error) {
  struct stat old;
  const int exists = !stat(path, &old);
  if (exists && !S_ISREG(old.st_mode))
    return dy2st_fail(error, DY2ST_BAD_FILE, "Cannot save to %s: it exists and is not a regular file.", path);
  char *const real = exists ? realpath(path, 0) : 0;
  const char *const target = real ? real : path;
  const size_t room = strlen(target) + 32;
  char *const scratch = malloc(room);
  int descriptor = -1;
  for (int attempt = 0; scratch && descriptor < 0 && (!attempt || errno == EEXIST); attempt++) {
    snprintf(scratch, room, "%s.new%d", target, attempt);
    descriptor = open(scratch, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? old.st_mode & 0777 : 0666);
  }
  int status = DY2ST_OK;
  if (descriptor < 0 || !dy_write_and_close(descriptor, weights) || rename(scratch, target)) {
    status = dy2st_fail(error, DY2ST_BAD_FILE, "Cannot save to %s, which is unchanged: %s.", path, strerror(errno));
    if (descriptor >= 0) unlink(scratch);
  }
  free(scratch);
  free(real);
  return status;
}
