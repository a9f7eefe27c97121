/* A plugin that needs a function which no library has. It would never call it: only a host that resolves
 * every symbol on loading notices. */
#include <weightport/plugin.h>

const weightport_plugin* function_that_is_nowhere(void);

const weightport_plugin* weightport_plugin_entry(uint32_t host_abi_version) {
  return host_abi_version == 0 ? function_that_is_nowhere() : NULL;
}
