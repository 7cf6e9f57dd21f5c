// Results on stdout and messages on stderr.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "base/tensor_files/csv.h"

namespace tape::cli {

using Json = nlohmann::ordered_json;

/// Throws if stdout cannot take the text.
void print(std::string_view text);
void print_json(const Json& json);
/// A line on stderr.
void say(std::string_view line);

/// Rows of cells as aligned columns, each line starting with `indent`.
std::string aligned_table(const std::vector<std::vector<std::string>>& rows, std::string_view indent = "");

/// Nested lists. The middle of a large tensor is left out.
std::string tensor_text(const std::string& name, const HostTensor& tensor, const ClassNames& classes);
/// All of it. NaN and the infinities, which JSON lacks, become strings.
Json tensor_json(const std::string& name, const HostTensor& tensor, const ClassNames& classes);

/// "1.5 MB".
std::string bytes_text(Bytes bytes);

}  // namespace tape::cli
