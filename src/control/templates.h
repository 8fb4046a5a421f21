// What a tenant may do with templates. It sees its own and the shared ones, and its own hide those of the
// same name. Only an operator changes a shared one, and nobody a built-in.
//
// A reference is a name or an alias, alone or with ":tag", ":<build id>" or "@sha256:<12 or more digits>".
// Alone it means the tag "latest" or, without that, the newest version. "default" is another word for
// "latest".
#pragma once

#include "control/api_keys.h"
#include "node/template_catalog.h"

namespace space::control {

class Egress;
class WarmPools;

class Templates final : private node::TemplateHost {
 public:
  Templates(Database& database, Egress& egress, node::TemplateCatalog& catalog, WarmPools& warm_pools);

  // By name.
  std::vector<node::TemplateRecord> list(const Principal& principal) const;
  // With all its versions, whichever one the reference names.
  Result<node::TemplateRecord> find(const Principal& principal, std::string_view reference) const;
  Result<node::Template> resolve(const Principal& principal, std::string_view reference) const;

  // A name takes the whole template and its warm pools, a digest that version, and a tag that tag and, if it
  // was its last, the version. Sandboxes and their snapshots need none of them.
  Status remove(const Principal& principal, std::string_view reference);
  // For a tenant that is being deleted.
  Status remove_all(const std::string& tenant);

  // Points each tag at the version that `reference` names, and gives that version.
  Result<node::Template> tag(const Principal& principal, std::string_view reference,
                             const std::vector<std::string>& tags);
  // The versions stay. A tag that it lacks is not_found.
  Status untag(const Principal& principal, std::string_view name, const std::vector<std::string>& tags);
  Status add_alias(const Principal& principal, std::string_view name, const std::string& alias);
  Status remove_alias(const Principal& principal, std::string_view name, const std::string& alias);

 private:
  using Edit = std::function<Status(node::TemplateRecord&)>;
  Status change(const Principal& principal, std::string_view reference, const Edit& edit);
  Status change(const node::TemplateRecord& which, const Edit& edit);

  Result<std::vector<node::TemplateRecord>> stored_templates() override;
  Status save(const node::TemplateRecord& record) override;
  Status erase(const node::TemplateRecord& record) override;
  std::shared_ptr<gateway::Backend> backend(const node::BuildNetwork& network, node::BuildLog log) override;

  Database& database_;
  Egress& egress_;
  node::TemplateCatalog& catalog_;
  WarmPools& warm_pools_;
};

// For names and aliases: lower-case letters, digits, '.', '_' and '-', from a letter or a digit on.
Status check_template_name(std::string_view field, std::string_view name);

// These two check what they add. A tag may have capitals too.
Status point_tags(node::TemplateRecord& record, const std::vector<std::string>& tags,
                  const std::string& digest);
Status add_aliases(node::TemplateRecord& record, const std::vector<std::string>& aliases);
bool is_tagged(const node::TemplateRecord& record, const std::string& digest);

}  // namespace space::control
