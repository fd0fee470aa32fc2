{{/* Not empty if there may be more than one replica. */}}
{{- define "portico.several" -}}
{{- $most := ternary .Values.autoscaling.maxReplicas .Values.replicaCount .Values.autoscaling.enabled -}}
{{- if gt (int $most) 1 }}true{{ end -}}
{{- end -}}

{{/* The keys of portico.yaml that have to agree with the pod. */}}
{{- define "portico.ownConfig" -}}
{{- $host := ternary (printf "[%s]" .Values.bindAddress) .Values.bindAddress (contains ":" .Values.bindAddress) -}}
listen_addr: "{{ $host }}:3500"
state_dir: /var/lib/portico
drain_delay: {{ int .Values.drainDelaySeconds }}s
{{- if .Values.metrics.enabled }}
metrics: { listen_addr: "{{ $host }}:9464" }
{{- end }}
{{- end -}}

{{/* A digest of the keys that a reload cannot apply. A change to it replaces the pods. */}}
{{- define "portico.restartDigest" -}}
{{- $keys := pick .Values.config "tls" "secret_key" "redis_url" "buffer_limit" "max_calls" "max_connections" "log_level" "log_format" "log_file" "log_max_bytes" "debug_payload_log" "usage_save_interval" -}}
{{- print (toJson $keys) (include "portico.ownConfig" .) | sha256sum -}}
{{- end -}}

{{- define "portico.host" -}}
{{- (urlParse .Values.config.public_url).hostname | lower -}}
{{- end -}}

{{/* The paths to route, as a JSON list. Under a prefix, OAuth's metadata is still looked for at the root. */}}
{{- define "portico.paths" -}}
{{- with (urlParse .Values.config.public_url).path | trimSuffix "/" | trimSuffix "/mcp" -}}
{{- list . (print "/.well-known/oauth-protected-resource" .) (print "/.well-known/oauth-authorization-server" .) | toJson -}}
{{- else -}}
["/"]
{{- end -}}
{{- end -}}
