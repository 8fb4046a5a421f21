#include "templates/catalog/records.h"

namespace space::templates {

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
    const auto is_that_build = [&](const std::string& id) {
      return !id.empty() && (id == *reference.tag || id.ends_with(concat('_', *reference.tag)));
    };
    return is_that_build(each.build_id) || std::ranges::any_of(each.earlier_build_ids, is_that_build);
  };
  const auto found = std::ranges::find_if(versions, is_named);
  return found == versions.end() ? nullptr : &*found;
}

}  // namespace space::templates
