#include "verify/fuzz/random_layer.h"

#include <map>
#include <random>
#include <sstream>

namespace tape::fuzz {
namespace {

constexpr std::string_view kLayerText =
#include "layers.txt.inc"
    ;

std::vector<std::string> pieces_of(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  std::istringstream stream{std::string(text)};
  for (std::string piece; std::getline(stream >> std::ws, piece, separator);) {
    pieces.push_back(piece);
  }
  return pieces;
}

std::string with_choices(std::string text, const std::map<char, std::string>& chosen) {
  for (std::size_t at = text.find('$'); at != std::string::npos; at = text.find('$', at)) {
    text.replace(at, 2, chosen.at(text[at + 1]));
  }
  return text;
}

}  // namespace

RandomProgram random_layer(std::uint64_t seed) {
  std::vector<std::string> lines = pieces_of(kLayerText, '\n');
  std::erase_if(lines, [](const std::string& line) { return line.starts_with('#'); });
  const std::vector<std::string> fields = pieces_of(lines[seed % lines.size()], '|');
  std::mt19937_64 engine(seed);
  std::map<char, std::string> chosen;
  for (const std::string& choice : pieces_of("T=f32,f16,bf16 " + fields[0], ' ')) {
    const std::vector<std::string> values = pieces_of(choice.substr(2), ',');
    chosen[choice[0]] = values[engine() % values.size()];
  }
  RandomProgram program{.definitions = {}, .outputs = {}, .dimensions = {{"n", 1}, {"m", 1}}};
  std::vector<int> inputs;
  for (const std::string& type : pieces_of(fields[1], ';')) {
    const int number = inputs.emplace_back(static_cast<int>(inputs.size()));
    chosen[static_cast<char>('a' + number)] = fmt::format("v{}", number);
    program.definitions.push_back({number, with_choices(type, chosen)});
  }
  const int result = program.outputs.emplace_back(static_cast<int>(inputs.size()));
  program.definitions.push_back(
      {result, "", fmt::format("v{} = {}", result, with_choices(fields[2], chosen)), inputs});
  return program;
}

}  // namespace tape::fuzz
