/* Makes tapes, from source or by recording calls. Link with -ltape_compiler; a host that only runs tapes
 * does not need it. The rules at the top of tape.h hold here too, and tape_compiler_last_error() gives the
 * messages. tape/builder.hpp is the usual way to record. */
#ifndef TAPE_COMPILER_H
#define TAPE_COMPILER_H

/* NOLINTBEGIN: this is C. */
#include "tape/tape.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

const char* tape_compiler_last_error(void);

/* Takes a tape's bytes a piece at a time. Anything but 0 stops the call. */
typedef int32_t (*tape_writer)(void* context, const void* data, size_t bytes);

typedef struct {
  size_t struct_size;          /* sizeof(tape_compile_options). In any other field, 0 is the default */
  const char* text;            /* the source, if it is not to be read from `path` */
  const char* weights;         /* a safetensors file or a model folder */
  const char* config;          /* JSON text, whose keys override those of a model folder */
  const char* const* settings; /* "NAME=VALUE" for constants, ending in null */
  const char* const* bounds;   /* "NAME=MAX" for dimensions, ending in null */
  int32_t leave_out_weights;
  int32_t disable_fusion;
  int64_t partial; /* these three are as in tape_load_options */
  tape_reporter report;
  void* report_context;
  const char* quantize; /* as --quantize, with commas between rules: "int4,lm_head.*=none" */
  tape_reporter print;  /* given the text of each `print` that runs while compiling */
  void* print_context;
  const char* constants; /* as --const: a safetensors file, whose tensors replace the inputs of their names */
} tape_compile_options;

/* `options` may be null. */
tape_status tape_compile(const char* path, const tape_compile_options* options, tape_writer writer,
                         void* context);

/* The ops of PyTorch's that a source can call after `import aten`, as text. Each line has an op and then its
 * parameters, with `?` after those that are optional. */
tape_status tape_aten_ops(tape_writer writer, void* context);

typedef struct {
  size_t struct_size;   /* sizeof(tape_verify_options). In any other field, 0 is the default */
  const char* device;   /* "auto" by default */
  const char* function; /* all of them by default, if there are no inputs */
  /* These three are safetensors files, with tensors by name. Inputs are made up if there are none. */
  const char* inputs;
  const char* expected;
  const char* weights;
  const char* const* dimensions;      /* "NAME=SIZE" for made-up inputs, ending in null */
  const tape_compile_options* source; /* for a source */
  const char* html_report;            /* these two are files to write */
  const char* reproducer;
  uint64_t seed;
  double rtol; /* if either is above 0, every element must meet both */
  double atol;
  int32_t steps;
  int32_t tf32;
  int64_t partial; /* for `weights` */
} tape_verify_options;

/* As `tape verify`, on a source, a tape or a recorded call. Results that differ are no error: they set
 * *passed to 0. `writer`, unless null, takes the report as JSON. `options` may be null. */
tape_status tape_verify(const char* path, const tape_verify_options* options, int32_t* passed,
                        tape_writer writer, void* context);

typedef struct tape_builder_handle* tape_builder;
/* Anything that a .tl program can hold. It belongs to one builder, and is never 0. */
typedef uint32_t tape_value;

tape_status tape_builder_create(tape_builder* builder);
tape_status tape_builder_destroy(tape_builder builder);

tape_status tape_builder_integer(tape_builder builder, int64_t integer, tape_value* value);
tape_status tape_builder_real(tape_builder builder, double real, tape_value* value);
tape_status tape_builder_string(tape_builder builder, const char* text, tape_value* value);
tape_status tape_builder_data(tape_builder builder, tape_dtype dtype, size_t rank, const int64_t* shape,
                              const void* data, size_t bytes, tape_value* value);
tape_status tape_builder_dimension(tape_builder builder, const char* name, int64_t lower, int64_t upper,
                                   tape_value* value);

/* `operation` is an operator of the language; a name such as "softmax", "f32" or "nn", with no operands;
 * ".attribute"; "()" to call the first operand with the others; "[]" to index it; ":" for a slice of start,
 * stop and step; or "," for a list. `keywords` is null, or has a name or null for each operand. */
tape_status tape_builder_apply(tape_builder builder, const char* operation, const tape_value* operands,
                               const char* const* keywords, size_t count, tape_value* value);
/* A value as text: "f32[n, 8]" for a tensor. */
tape_status tape_builder_describe(tape_builder builder, tape_value value, const char** text);
/* Names a parameter, state or module, as an assignment at the top level does. This comes before any function.
 */
tape_status tape_builder_name(tape_builder builder, const char* name, tape_value value);

tape_status tape_builder_begin_function(tape_builder builder, const char* name);
tape_status tape_builder_input(tape_builder builder, const char* name, tape_dtype dtype, tape_value shape,
                               tape_value* value);
tape_status tape_builder_output(tape_builder builder, const char* name, tape_value value);
tape_status tape_builder_end_function(tape_builder builder);
tape_status tape_builder_compile(tape_builder builder, tape_writer writer, void* context);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif
