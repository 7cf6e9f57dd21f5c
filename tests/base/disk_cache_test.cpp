#include "base/disk_cache.h"

#include "base/file.h"
#include "tests/support/harness.h"

namespace tape::test {
namespace {

TEST(DiskCache, FindsOnlyWhatWasInserted) {
  const TemporaryFolder folder;
  const DiskCache cache(folder / "new/folder");
  EXPECT_EQ(cache.find("key"), std::nullopt);
  cache.insert("key", std::string("a\0b", 3));
  EXPECT_EQ(cache.find("key"), std::string("a\0b", 3));
  EXPECT_EQ(cache.find("ke"), std::nullopt);
}

TEST(DiskCache, ADamagedEntryIsAMiss) {
  const TemporaryFolder folder;
  const DiskCache cache(folder / "");
  cache.insert("key", "value");
  const std::string path = std::filesystem::directory_iterator(folder / "")->path();
  const std::string whole(read_file(path).text());
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    ++flipped[at];
    for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
      write_file(path, damaged);
      EXPECT_EQ(cache.find("key"), std::nullopt) << at;
    }
  }
  cache.insert("key", "value");
  EXPECT_EQ(cache.find("key"), "value");
}

TEST(DiskCache, AFolderThatCannotBeWrittenIsNoError) {
  const TemporaryFolder folder;
  const DiskCache cache(folder.write("file", "") + "/inside");
  cache.insert("key", "value");
  EXPECT_EQ(cache.find("key"), std::nullopt);
}

}  // namespace
}  // namespace tape::test
