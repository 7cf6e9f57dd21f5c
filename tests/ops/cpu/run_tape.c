/* run_tape TAPE OUTPUTS: runs a tape's only function, which has no inputs, on the CPU, and saves its outputs.
 */
#include <stdio.h>
#include <tape/tape.h>

enum { kMostOutputs = 64 };

int main(int count, char** arguments) {
  tape_engine engine = NULL;
  tape_program program = NULL;
  const tape_function_info* const* functions = NULL;
  size_t function_count = 0;
  const char* names[kMostOutputs];
  size_t name_count = 0;
  int failed = count != 3 || tape_engine_create("cpu", NULL, &engine) ||
               tape_program_load(engine, arguments[1], NULL, &program) || tape_program_run(program, NULL) ||
               tape_program_functions(program, &functions, &function_count);
  for (; !failed && name_count < functions[0]->output_count && name_count < kMostOutputs; ++name_count) {
    names[name_count] = functions[0]->outputs[name_count]->name;
  }
  failed = failed || tape_tensor_save(engine, arguments[2], names, name_count);
  if (failed) {
    fprintf(stderr, "%s\n", count != 3 ? "usage: run_tape TAPE OUTPUTS" : tape_last_error());
  }
  tape_engine_dispose(engine);
  return failed;
}
