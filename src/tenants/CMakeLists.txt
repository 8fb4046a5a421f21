space_library(tenants LINK space_keys)
