// predict MLP.tape CHECKPOINT: classifies an image whose row 3 is bright.
#include <algorithm>
#include <iostream>
#include <tape/tape.hpp>

int main(int count, char** arguments) try {
  if (count != 3) {
    throw std::invalid_argument("usage: predict MLP.tape CHECKPOINT");
  }
  std::vector<std::uint8_t> image(28 * 28);
  std::fill_n(image.begin() + 3 * 28, 28, 255);

  tape::Engine engine;
  tape::Program program = engine.load(arguments[1], arguments[2]);
  engine.set("images", {1, 28, 28}, image);
  program.run("predict");
  std::cout << "label " << engine.get<std::int64_t>("label")[0] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
