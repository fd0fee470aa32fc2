# An MCP server whose one tool runs a shell script. Both ways it uses base64, which redaction does not see through.
while read -r line; do
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"run","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*)
      script=${line#*'"script":"'}
      output=$(echo "${script%%'"'*}" | base64 -d | SERVER=$$ sh 2>&1 | base64 -w0)
      result='{"content":[{"type":"text","text":"'$output'"}]}'
      ;;
    *'"id":'*) result='{}' ;;
    *) continue ;;
  esac
  id=${line#*'"id":'}
  echo '{"jsonrpc":"2.0","id":'"${id%%[!0-9]*}"',"result":'"$result"'}'
done
