"""What netlift costs as a gateway, beside LiteLLM's proxy and nginx, on a simulated upstream."""
