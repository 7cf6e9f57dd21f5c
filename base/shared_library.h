// A vendor's library, loaded at run time and kept for the life of the process.
#pragma once

#include <string>
#include <vector>

namespace tape {

class SharedLibrary {
 public:
  /// Tries the system's search path, then `folders`. Throws ErrorCode::Device, naming `what`.
  SharedLibrary(std::string what, const std::string& file, const std::vector<std::string>& folders = {});

  template <typename Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

  /// For a library whose header the build does not have. It becomes whichever function pointer it is assigned
  /// to.
  struct Imported {
    void* address;

    template <typename Function>
    operator Function*() const {  // NOLINT(google-explicit-constructor)
      return reinterpret_cast<Function*>(address);
    }
  };
  Imported imported(const char* name) const { return {symbol(name)}; }

  void* handle() const { return handle_; }

 private:
  void* symbol(const char* name) const;

  std::string what_;
  void* handle_;
};

}  // namespace tape

#define TAPE_QUOTED(name) #name
/// Declares a member that points to the function `name` of a member `library`. If the vendor's header
/// defines `name` as a versioned name, that version is the one loaded.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TAPE_IMPORT(name) decltype(&::name) name = library.function<decltype(::name)>(TAPE_QUOTED(name))
