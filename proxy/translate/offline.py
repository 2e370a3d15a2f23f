"""Loads litellm so that it calls nobody but the upstream, and calls that once.

litellm reads these variables as it is imported. The `clients` and `upstreams` packages
therefore import this module before any of their own modules can import litellm.
"""

import logging
import os
import sys

os.environ.update(
    LITELLM_MODE="PRODUCTION",  # any other mode reads a .env file
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_LOCAL_AUTOROUTER_PRESETS="True",
    LITELLM_LOCAL_BLOG_POSTS="True",
    LITELLM_LOCAL_POLICY_TEMPLATES="True",
    MAX_IMAGE_URL_DOWNLOAD_SIZE_MB="0",
    DEFAULT_MAX_RETRIES="0",
)

import litellm

litellm.disable_hf_tokenizer_download = True
litellm.disable_token_counter = True  # it would pass estimates off as usage
litellm.disable_aiohttp_transport = True
litellm.suppress_debug_info = True
litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize  # long tables repeat themselves too
logging.getLogger("LiteLLM").disabled = True  # its warnings quote requests
