{{- if .Values.tls.generate }}
{{- /*
All three certificates are kept or all are made again, because the authority's
key is thrown away. Agents get the authority from a ConfigMap: a node may read
the whole of any Secret that one of its pods mounts.
*/}}
{{- $days := int .Values.tls.validityDays }}
{{- $names := concat (list (include "topoplace.host" .) "localhost") .Values.tls.extraNames }}
{{- $holders := list "server" "scheduler" "admin" }}
{{- $data := dict }}
{{- range $holder := $holders }}
  {{- with lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s-tls" $.Release.Name $holder) }}
    {{- $_ := set $data $holder .data }}
  {{- end }}
{{- end }}
{{- if ne (len $data) (len $holders) }}
  {{- $ca := genCA "topoplace" $days }}
  {{- range $holders }}
    {{- $server := eq . "server" }}
    {{- $cert := genSignedCert . (ternary (list "127.0.0.1") list $server) (ternary $names list $server) $days $ca }}
    {{- $_ := set $data . (dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key)) }}
  {{- end }}
{{- end }}
{{- range $holders }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $.Release.Name }}-{{ . }}-tls
  {{- include "topoplace.metadata" (list $ .) | nindent 2 }}
data: {{ toJson (get $data .) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-ca
  {{- include "topoplace.metadata" (list . "agent") | nindent 2 }}
data:
  ca.crt: {{ index $data "server" "ca.crt" | b64dec | quote }}
{{- end }}
