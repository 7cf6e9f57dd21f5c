/* ranks_host TAPE nothing|rows|seed: takes a training step on ranks that differ in that, and prints the
 * outcome. It names Open MPI's objects, as a program that includes mpi.h does, so the linker copies them into
 * it. */
#include <stdio.h>
#include <string.h>
#include <tape/tape.h>

extern char ompi_mpi_comm_world[], ompi_mpi_int[], ompi_mpi_op_sum[];
int MPI_Init(int* count, char*** arguments);
int MPI_Comm_rank(void* communicator, int* rank);
int MPI_Allreduce(const void* own, void* all, int count, void* type, void* op, void* communicator);
int MPI_Finalize(void);

int main(int count, char** arguments) {
  static const float x[2][6];
  static const int64_t y[2];
  const int one = 1;
  int rank = 0;
  int ranks = 0;
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(ompi_mpi_comm_world, &rank);
  MPI_Allreduce(&one, &ranks, 1, ompi_mpi_int, ompi_mpi_op_sum, ompi_mpi_comm_world);

  const int64_t shape[] = {strcmp(arguments[2], "rows") == 0 ? 1 + rank : 2, 6};
  const tape_engine_options options = {sizeof options, .seed = strcmp(arguments[2], "seed") == 0 ? rank : 0,
                                       .threads = 1};
  const tape_ranks world = {sizeof world, ompi_mpi_comm_world};
  tape_engine engine = NULL;
  tape_program program = NULL;
  if (tape_engine_create("cpu", &options, &engine) || tape_engine_set_ranks(engine, &world) ||
      tape_program_load(engine, arguments[1], NULL, &program) ||
      tape_tensor_create(engine, "x", TAPE_F32, 2, shape, x, shape[0] * sizeof x[0]) ||
      tape_tensor_create(engine, "y", TAPE_I64, 1, shape, y, shape[0] * sizeof y[0]) ||
      tape_program_run(program, "train_step")) {
    printf("%s\n", tape_last_error());
  } else {
    printf("trained on %d ranks\n", ranks);
  }
  tape_engine_dispose(engine);
  return MPI_Finalize();
}
