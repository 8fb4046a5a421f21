#include "node/template_records.h"

namespace space::node {

TemplateReference::TemplateReference(std::string_view text) : name(text.substr(0, text.find_first_of(":@"))) {
  const std::string_view rest = text.substr(name.size());
  if (rest.starts_with('@')) digest = rest.substr(1);
  if (rest.starts_with(':')) tag = rest == ":default" ? kLatestTag : rest.substr(1);
}

const TemplateVersion* TemplateRecord::version(const TemplateReference& reference) const {
  constexpr size_t kShortestDigest = std::string_view("sha256:").size() + 12;
  const auto tagged = tags.find(reference.tag.value_or(std::string(kLatestTag)));
  const auto is_named = [&](const TemplateVersion& each) {
    const std::string& digest = each.origin.template_digest;
    if (reference.digest)
      return reference.digest->size() >= kShortestDigest && digest.starts_with(*reference.digest);
    if (tagged != tags.end()) return digest == tagged->second;
    if (!reference.tag) return &each == &versions.back();
    // E2B's clients know a build by its bare UUID.
    return !each.build_id.empty() &&
           (each.build_id == *reference.tag || each.build_id.ends_with(concat('_', *reference.tag)));
  };
  const auto found = std::ranges::find_if(versions, is_named);
  return found == versions.end() ? nullptr : &*found;
}

}  // namespace space::node
