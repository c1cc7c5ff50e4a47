# compose.yaml mounts this into the proxy. After changing the models, change the actions in gateway.toml too.
model_list:
  - model_name: chat
    litellm_params: {model: openai/gpt-4o-mini, api_key: os.environ/OPENAI_API_KEY}
  - model_name: chat
    litellm_params: {model: openai/gpt-4o, api_key: os.environ/OPENAI_API_KEY}

litellm_settings:
  callbacks: ["tightrope.litellm.router"]

callback_settings:
  tightrope:
    url: os.environ/TIGHTROPE_URL
    share: 0  # It only watches. With 1, it routes every request.
