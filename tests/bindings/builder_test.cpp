#include "tape/eigen.hpp"
#include "tape/xtensor.hpp"
#include "tests/bindings/fixture.h"

namespace tape::test {
namespace {

TEST(Builder, RecordsAProgramAndItsGradient) {
  Builder builder;
  const Value n = builder.dimension("n", 16);
  const Value w = builder.name("w", builder["param"](builder.constant({2, 1}, Floats{3, 4})));
  builder.function("main", [&] {
    const Value y = matmul(builder.input("x", TAPE_F32, {n, 2}), w)
                        .at(builder.slice(builder["none"], builder["none"]), 0);
    EXPECT_EQ(y.describe(), "f32[n]");
    builder.output("y", 1 - y);
    builder.output("dw", builder["grad"](builder["sum"](y * y, named("axis", 0)) / 2, w));
  });
  Engine engine("cpu");
  engine.set("x", {2, 2}, Floats{1, 0, 1, 1});
  engine.load(builder.compile()).run();
  EXPECT_EQ(engine.get<float>("y"), Floats({-2, -6}));
  EXPECT_EQ(engine.get<float>("dw"), Floats({10, 7}));
}

TEST(Builder, TrainsWithTheLibrarysModules) {
  Builder builder;
  const Value layer = builder.name("layer", builder["nn"]["Linear"](1, 1));
  const Value optimizer = builder.name("opt", builder["optim"]["SGD"](layer, named("lr", 0.2)));
  builder.function("train_step", [&] {
    const Value x = builder.input("x", TAPE_F32, {2, 1});
    optimizer["step"](builder["grad"](builder["mse_loss"](layer(x), 3 * x + 1), layer));
  });
  Engine engine("cpu");
  engine.set("x", {2, 1}, Floats{-1, 1});
  Program program = engine.load(builder.compile());
  for (int step = 0; step < 40; ++step) {
    program.run();
  }
  EXPECT_NEAR(engine.get<float>("layer.weight")[0], 3, 1e-5);
  EXPECT_NEAR(engine.get<float>("layer.bias")[0], 1, 1e-5);
}

TEST(Builder, GoesOnAfterAnError) {
  Builder builder;
  std::optional<Value> x;
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "no function has begun", [&] { builder.input("x", TAPE_F32, {}); }));
  builder.function("f", [&] {
    x = builder.input("x", TAPE_F32, {2, 3});
    EXPECT_TRUE(throws(TAPE_BAD_SOURCE, "inner sizes 3 and 2", [&] { matmul(*x, *x); }));
    EXPECT_TRUE(throws(TAPE_BAD_SOURCE, "did you mean 'softmax'", [&] { builder["sofmax"]; }));
    builder.output("y", -*x);
  });
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "has ended", [&] { *x + 1; }));
  EXPECT_TRUE(throws(TAPE_BAD_INPUT, "another builder", [&] { Builder()["abs"](*x); }));
  EXPECT_EQ(Engine("cpu").load(builder.compile()).functions().size(), 1);
  EXPECT_TRUE(throws(TAPE_BAD_SOURCE, "test.tl:1:", [] { compiled("export fn f( {"); }));
}

TEST(Arrays, KeepTheirElementsInEitherOrder) {
  Engine engine("cpu");
  Eigen::MatrixXf columns(2, 3);
  columns << 1, 2, 3, 4, 5, 6;
  set_matrix(engine, "a", columns);
  EXPECT_EQ(engine.get<float>("a"), Floats({1, 2, 3, 4, 5, 6}));
  const xt::xarray<float> array = get_array<float>(engine, "a");
  EXPECT_EQ(array(1, 0), 4);
  set_array(engine, "b", xt::xarray<float, xt::layout_type::column_major>(array));
  EXPECT_TRUE(get_matrix<float>(engine, "b") == columns);
}

}  // namespace
}  // namespace tape::test
