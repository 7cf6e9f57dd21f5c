/* predict MLP.tape CHECKPOINT: classifies an image whose row 3 is bright. */
#include <stdio.h>
#include <string.h>
#include <tape/tape.h>

int main(int count, char** arguments) {
  static uint8_t image[28][28];
  const int64_t shape[] = {1, 28, 28};
  int64_t label = 0;
  tape_engine engine = NULL;
  tape_program program = NULL;
  memset(image[3], 255, sizeof image[3]);
  const int failed = count != 3 || tape_engine_create("auto", NULL, &engine) ||
                     tape_program_load(engine, arguments[1], arguments[2], &program) ||
                     tape_tensor_create(engine, "images", TAPE_U8, 3, shape, image, sizeof image) ||
                     tape_program_run(program, "predict") ||
                     tape_tensor_read(engine, "label", 0, &label, sizeof label, 0);
  if (failed) {
    fprintf(stderr, "%s\n", count != 3 ? "usage: predict MLP.tape CHECKPOINT" : tape_last_error());
  } else {
    printf("label %d\n", (int)label);
  }
  tape_engine_dispose(engine);
  return failed;
}
