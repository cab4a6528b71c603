#include "frontends/torchscript/library.h"

#include <algorithm>
#include <string_view>

namespace opcast::script {
namespace {

std::string last_part(const std::string& name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

const SourceFile* Library::file_of(const std::string& name) {
  const std::string package = name.substr(0, name.rfind('.'));
  if (const auto found = files_.find(package); found != files_.end()) return found->second.get();
  std::string folder = package;
  std::ranges::replace(folder, '.', '/');
  const std::string record = "code/" + folder + ".py";
  if (!archive_.contains(record)) return nullptr;
  auto file = std::make_unique<SourceFile>();
  file->record = record;
  file->text = archive_.read(record);
  parse_source(*file, package);
  return (files_[package] = std::move(file)).get();
}

const Class* Library::find_class(const std::string& name) {
  const SourceFile* file = file_of(name);
  if (file == nullptr) return nullptr;
  const auto found = file->classes.find(last_part(name));
  return found == file->classes.end() ? nullptr : &found->second;
}

const Function* Library::find_function(const std::string& name) {
  const SourceFile* file = file_of(name);
  if (file == nullptr) return nullptr;
  const auto found = file->functions.find(last_part(name));
  return found == file->functions.end() ? nullptr : &found->second;
}

const Place* Library::original_place(const SourceFile& file, size_t offset) {
  const auto entry = source_maps_.try_emplace(&file, archive_, file.record).first;
  return entry->second.find(offset);
}

std::string python_name(const std::string& qualified) {
  constexpr std::string_view kRoot = "__torch__.";
  std::string name = qualified.starts_with(kRoot) ? qualified.substr(kRoot.size()) : qualified;
  const size_t mangle = name.find("___torch_mangle_");
  if (mangle != std::string::npos) name.erase(mangle, name.find('.', mangle) + 1 - mangle);
  return name;
}

}  // namespace opcast::script
