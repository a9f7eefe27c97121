#include "formats/file_source.hpp"

#include "host/formats/expect.hpp"
#include "support/scratch.hpp"

namespace weightport::test {
namespace {

class Source : public testing::Test {
 protected:
  void link(const std::string& name, const std::filesystem::path& target) const {
    std::filesystem::create_directories((scratch_ / name).parent_path());
    std::filesystem::create_symlink(target, scratch_ / name);
  }

  Scratch scratch_;
};

TEST_F(Source, ListsWhatBelongsToTheModelAndSurvivesLoops) {
  for (const char* name : {"m/b.json", "m/a/x", "m/.git/HEAD", "m/a/.cache/y", "m/.gitattributes", "far/z"}) {
    scratch_.write(name, "");
  }
  link("m/a/up", "..");
  link("m/a/here", ".");
  link("m/again", "a");
  link("m/itself", "itself");
  link("m/gone", "nowhere");
  link("m/far", "../far");
  const FileSourcePtr source = open_folder(scratch_ / "m");
  EXPECT_EQ(source->files(), (Names{".gitattributes", "b.json", "gone"}));
  EXPECT_EQ(source->folders(), (Names{"a", "again", "far"}));
  EXPECT_EQ(source->files_below(), (Names{".gitattributes", "a/x", "again/x", "b.json", "far", "gone"}));
  EXPECT_EQ(source->subfolder("a")->files_below(), Names{"x"});
}

TEST_F(Source, TellsWhichLinksLeadOut) {
  for (const char* name : {"m/a/x", "m/y", "m2/secret"}) scratch_.write(name, "");
  link("m/a/neighbour", "../y");
  link("m/a/secret", "../../m2/secret");
  link("m/by_two_links", "a/secret");
  link("m/far", scratch_ / "m2");
  link("m_by_link", "m");
  const FileSourcePtr source = open_folder(scratch_ / "m_by_link");
  for (const char* name : {"y", "a/x", "a/neighbour"}) EXPECT_FALSE(source->leads_outside(name)) << name;
  for (const char* name : {"a/secret", "by_two_links", "far", "far/secret"}) {
    EXPECT_TRUE(source->leads_outside(name)) << name;
  }
  EXPECT_FALSE(source->subfolder("a")->leads_outside("neighbour"));
}

TEST_F(Source, AHubCachesBlobsAreInside) {
  for (const char* name :
       {"models--o--n/blobs/1f", "blobs/ab/cd", "blobs/.huggingface-shared-blobs", "token"}) {
    scratch_.write(name, "");
  }
  link("models--o--n/blobs/2e", "../../blobs/ab/cd");
  link("models--o--n/snapshots/aa/model_index.json", "../../blobs/1f");
  link("models--o--n/snapshots/aa/vae/shared", "../../../blobs/2e");
  link("models--o--n/snapshots/aa/vae/token", "../../../../token");
  const FileSourcePtr pipeline = open_folder(scratch_ / "models--o--n");
  EXPECT_EQ(pipeline->files_below(), (Names{"model_index.json", "vae/shared", "vae/token"}));
  EXPECT_FALSE(pipeline->leads_outside("model_index.json"));
  const FileSourcePtr component = open_folder(scratch_ / "models--o--n/snapshots/aa/vae");
  EXPECT_FALSE(component->leads_outside("shared"));
  EXPECT_TRUE(component->leads_outside("token"));
}

TEST_F(Source, AFileThatIsOpenedAgainMustBeTheSame) {
  const FileSourcePtr source = open_folder(scratch_.path());
  std::vector<FilePtr> files;
  for (int number = 0; number < 100; ++number) {
    const std::string name = std::to_string(number);
    scratch_.write(name, name);
    files.push_back(source->open(name));
  }
  EXPECT_EQ(read_text(*files[0], 10), "0");

  std::filesystem::last_write_time(scratch_.write("twin", "x"),
                                   std::filesystem::last_write_time(scratch_ / "1"));
  std::filesystem::rename(scratch_ / "twin", scratch_ / "1");
  expect_failure([&] { read_text(*files[1], 10); }, Failure::io, "changed while it was being read");
  scratch_.write("2", "longer");
  expect_failure([&] { files[2]->check_unchanged(); }, Failure::io, "changed while it was being read");
}

}  // namespace
}  // namespace weightport::test
