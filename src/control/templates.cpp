#include "control/templates.h"

#include "control/egress.h"
#include "control/rules.h"
#include "control/warm_pools.h"
#include "node/warm_pools.h"
#include "templates/limits.h"

namespace space::control {
namespace {

using node::TemplateRecord;
using node::TemplateReference;
using node::TemplateVersion;

// A build's guest is no sandbox: it has no secrets, and what it is refused goes to the build's log.
class BuildBackend final : public TenantBackend {
 public:
  BuildBackend(Egress& all, const node::BuildNetwork& network, node::BuildLog log)
      : TenantBackend(all, network.tenant), policy_(network.policy), log_(std::move(log)) {}

  Result<gateway::RuleSet> rules() override { return egress().rules_of(tenant(), {.policy = policy_}); }
  void record(gateway::EgressRecord record) override {
    if (record.verdict == gateway::Outcome::refused)
      log_(concat("network: refused ", record.host, ':', record.port, " by ", record.rule));
  }

 private:
  const std::optional<gateway::Policy> policy_;
  const node::BuildLog log_;
};

Status check_word(std::string_view field, std::string_view word, bool with_capitals) {
  const auto is_plain = [&](unsigned char c) {
    return std::isalnum(c) != 0 && (with_capitals || std::isupper(c) == 0);
  };
  const auto fits = [&](char c) { return is_plain(c) || c == '.' || c == '_' || c == '-'; };
  if (!word.empty() && word.size() <= limits::kTemplateWordBytes && is_plain(word.front()) &&
      std::ranges::all_of(word, fits)) {
    return {};
  }
  return invalid_field(
      field, concat("must be up to ", limits::kTemplateWordBytes, with_capitals ? "" : " lower-case",
                    " letters, digits, '.', '_' and '-', and start with a letter or a digit"));
}

Failure lacks(const TemplateRecord& record, std::string_view kind, std::string_view what) {
  return fail(Code::not_found, "the template ", record.name, " has no ", kind, " '", what, "'");
}

}  // namespace

Status check_template_name(std::string_view field, std::string_view name) {
  return check_word(field, name, false);
}

Status point_tags(TemplateRecord& record, const std::vector<std::string>& tags, const std::string& digest) {
  for (const std::string& tag : tags) {
    TRY(check_word("tags", tag, true));
    record.tags[TemplateReference(concat(':', tag)).tag.value()] = digest;
  }
  if (record.tags.size() <= limits::kTemplateTags) return {};
  return fail(Code::quota_exceeded, "a template has at most ", limits::kTemplateTags, " tags");
}

Status add_aliases(TemplateRecord& record, const std::vector<std::string>& aliases) {
  for (const std::string& alias : aliases) {
    TRY(check_template_name("aliases", alias));
    if (alias != record.name && std::ranges::count(record.aliases, alias) == 0)
      record.aliases.push_back(alias);
    if (record.aliases.size() > limits::kTemplateAliases)
      return fail(Code::quota_exceeded, "a template has at most ", limits::kTemplateAliases, " aliases");
  }
  return {};
}

bool is_tagged(const TemplateRecord& record, const std::string& digest) {
  return std::ranges::any_of(record.tags, [&](const auto& tag) { return tag.second == digest; });
}

Templates::Templates(Database& database, Egress& egress, node::TemplateCatalog& catalog,
                     WarmPools& warm_pools)
    : database_(database), egress_(egress), catalog_(catalog), warm_pools_(warm_pools) {
  catalog.set_host(*this);
}

std::vector<TemplateRecord> Templates::list(const Principal& principal) const {
  return catalog_.list(principal.tenant);
}

Result<TemplateRecord> Templates::find(const Principal& principal, std::string_view reference) const {
  return catalog_.find(reference, principal.tenant);
}

Result<node::Template> Templates::resolve(const Principal& principal, std::string_view reference) const {
  return catalog_.resolve(reference, principal.tenant);
}

Status Templates::change(const Principal& principal, std::string_view reference, const Edit& edit) {
  const TemplateRecord found = TRY(find(principal, reference));
  if (found.tenant.empty() && !found.built_in && !principal.is_operator)
    return fail(Code::forbidden, "the template ", found.name,
                " is shared, so only an operator can change it");
  return change(found, [&](TemplateRecord& record) -> Status {
    if (record.version(TemplateReference(reference)) == nullptr) return lacks(record, "version", reference);
    return edit(record);
  });
}

Status Templates::change(const TemplateRecord& which, const Edit& edit) {
  bool is_gone = false;
  TRY(catalog_.change(which.tenant, which.name, [&](TemplateRecord& record) -> Status {
    TRY(edit(record));
    is_gone = record.versions.empty();
    return {};
  }));
  if (!is_gone) return {};
  for (const node::WarmPoolStatus& pool : warm_pools_.list()) {
    if (pool.settings.tenant == which.tenant && pool.settings.template_name == which.name)
      TRY(warm_pools_.remove(pool.settings));
  }
  return {};
}

Status Templates::remove(const Principal& principal, std::string_view reference) {
  const TemplateReference parts(reference);
  return change(principal, reference, [&](TemplateRecord& record) -> Status {
    const std::string digest = record.version(parts)->origin.template_digest;
    if (parts.tag && record.tags.erase(*parts.tag) != 0 && is_tagged(record, digest)) return {};
    std::erase_if(record.versions, [&](const TemplateVersion& version) {
      return (!parts.tag && !parts.digest) || version.origin.template_digest == digest;
    });
    return {};
  });
}

Status Templates::remove_all(const std::string& tenant) {
  for (const TemplateRecord& found : catalog_.list(tenant)) {
    if (found.tenant != tenant) continue;
    TRY(change(found, [](TemplateRecord& record) {
      record.versions.clear();
      return Status();
    }));
  }
  return {};
}

Result<node::Template> Templates::tag(const Principal& principal, std::string_view reference,
                                      const std::vector<std::string>& tags) {
  node::Template tagged;
  TRY(change(principal, reference, [&](TemplateRecord& record) {
    tagged = catalog_.open(record, *record.version(TemplateReference(reference)));
    return point_tags(record, tags, tagged.origin.template_digest);
  }));
  return tagged;
}

Status Templates::untag(const Principal& principal, std::string_view name,
                        const std::vector<std::string>& tags) {
  return change(principal, name, [&](TemplateRecord& record) -> Status {
    for (const std::string& tag : tags) {
      if (record.tags.erase(TemplateReference(concat(':', tag)).tag.value()) == 0)
        return lacks(record, "tag", tag);
    }
    return {};
  });
}

Status Templates::add_alias(const Principal& principal, std::string_view name, const std::string& alias) {
  return change(principal, name, [&](TemplateRecord& record) { return add_aliases(record, {alias}); });
}

Status Templates::remove_alias(const Principal& principal, std::string_view name, const std::string& alias) {
  return change(principal, name, [&](TemplateRecord& record) {
    return std::erase(record.aliases, alias) == 0 ? lacks(record, "alias", alias) : Status();
  });
}

Result<std::vector<TemplateRecord>> Templates::stored_templates() {
  return database_.records<TemplateRecord>("SELECT record FROM templates");
}

Status Templates::save(const TemplateRecord& record) {
  return database_.transaction(Survives::host_crash, [&] {
    return database_.execute(
        "INSERT INTO templates VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET record = $3",
        {concat(record.tenant, '/', record.name), record.tenant, encode_json(record)});
  });
}

Status Templates::erase(const TemplateRecord& record) {
  return database_.transaction(Survives::host_crash, [&] {
    return database_.execute("DELETE FROM templates WHERE id = $1",
                             {concat(record.tenant, '/', record.name)});
  });
}

std::shared_ptr<gateway::Backend> Templates::backend(const node::BuildNetwork& network, node::BuildLog log) {
  return std::make_shared<BuildBackend>(egress_, network, std::move(log));
}

}  // namespace space::control
